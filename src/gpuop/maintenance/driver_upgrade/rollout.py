"""How far an unfinished rollout of a driver is, as status and `plan` show it."""

from typing import Literal

from gpuop.base.immutable import immutable

StageState = Literal["done", "upgrading", "soaking", "blocked", "waiting"]


@immutable()
class StageProgress:
    """One stage of a rollout."""

    name: str
    state: StageState
    done: int
    total: int


@immutable()
class Rollout:
    """The progress of the nodes that share an upgrade policy."""

    stages: tuple[StageProgress, ...]
    """The policy's stages and then the nodes that are in none. It is empty if the policy has no stages."""
    done: int
    total: int
    summary: str
    """A phrase such as "canary done, stopped as asked". It holds no countdown, so it changes only with the rollout."""
    is_waiting: bool
    """No node is at work, and that is as asked: for a soak, stopAfter, a window or a pause, or for skipped nodes."""
    resumes_at: float | None = None
    """When the soak ends or the window opens, if that is all that the rollout waits for."""
