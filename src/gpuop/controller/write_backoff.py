"""Slows down and reports the writes that another writer undoes as fast as we make them."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import chain
from typing import Generic

from gpuop.base.problems import Problem
from gpuop.kube.queue import K, WorkQueue
from gpuop.reconcile.desired_node import Changes

_FREE_WRITES = 10
_LONGEST_PAUSE = 60.0
_MEMORY = 2 * _LONGEST_PAUSE


class WriteConflictBackoff(Generic[K]):
    """Delays a write that keeps being repeated. A write with a new `intent` is no repeat, and is never delayed."""

    def __init__(self, queue: WorkQueue[K], on_problem: Callable[[], None]) -> None:
        self._queue, self._on_problem = queue, on_problem
        self._writes = OrderedDict[int, tuple[int, int, float]]()
        """Holds each write's intent, its count and its last time.

        Hashes keep the records of thousands of nodes small.
        """
        self._problems: dict[Problem, asyncio.TimerHandle] = {}

    def problems(self) -> list[Problem]:
        return list(self._problems)

    def record(self, key: K, intent: Hashable) -> None:
        count, _ = self._history(key, intent)
        history_key = self._history_key(key, intent)
        self._writes[history_key] = hash(intent), count + 1, time.monotonic()
        self._writes.move_to_end(history_key)

    def puts_off(self, key: K, intent: Hashable, what: str, kubectl_name: str) -> bool:
        """Returns True if the write must wait. The key is then queued again for the end of the pause."""
        count, last = self._history(key, intent)
        if count < _FREE_WRITES or (left := last + _pause(count) - time.monotonic()) <= 0:
            return False
        self._queue.add_after(key, left)
        command = f"kubectl get {kubectl_name} --show-managed-fields -o yaml"
        cause = f"Something keeps changing or deleting {what}."
        problem = Problem("WriteContested", cause, "Find the other writer with:").with_command(command)
        # The problem stays until the next write has lasted for a whole pause, so that status does not flap.
        self._report(problem, left + _pause(count + 1))
        return True

    def _history(self, key: K, intent: Hashable) -> tuple[int, float]:
        while self._writes and next(iter(self._writes.values()))[-1] < time.monotonic() - _MEMORY:
            self._writes.popitem(last=False)
        written, count, last = self._writes.get(self._history_key(key, intent), (None, 0, 0.0))
        return (count, last) if written == hash(intent) else (0, 0.0)

    def _history_key(self, key: K, intent: Hashable) -> int:
        """Keeps one count for each key. A new intent resets it, so a pool that comes and goes is not a conflict."""
        return hash(key)

    def _report(self, problem: Problem, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        until = loop.time() + seconds
        if timer := self._problems.get(problem):
            until = max(until, timer.when())
            timer.cancel()
        else:
            self._on_problem()
        self._problems[problem] = loop.call_at(until, self._withdraw, problem)

    def _withdraw(self, problem: Problem) -> None:
        del self._problems[problem]
        self._on_problem()


class NodeWriteBackoff(WriteConflictBackoff[str]):
    """The backoff for edits of a node's labels and annotations."""

    def _history_key(self, key: str, intent: Hashable) -> int:
        """Keeps one count for each edit, because the writes that restore different labels may alternate."""
        return hash((key, intent))

    def record_edit(self, node: str, *changes: Changes) -> None:
        self.record(node, _flat(changes))

    def puts_off_edit(self, node: str, *changes: Changes) -> bool:
        intent = _flat(changes)
        if self._history(node, intent)[0] < _FREE_WRITES:
            return False
        keys = ", ".join(sorted(key for key, _ in intent)[:5]) or "the taints or the cordon"
        return self.puts_off(node, intent, f"{keys} on GPU nodes", "nodes")


def _flat(changes: tuple[Changes, ...]) -> tuple[tuple[str, str | None], ...]:
    return tuple(chain.from_iterable(each.items() for each in changes))


def _pause(count: int) -> float:
    return min(_LONGEST_PAUSE, 2.0 ** min(count - _FREE_WRITES + 1, 10))
