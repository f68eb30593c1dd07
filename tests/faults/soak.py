"""`make soak`: nodes come and go under one operator, whose memory, tasks and file descriptors must stay flat."""

import argparse
import itertools
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.measure import status_mib
from gpuop.base import names
from gpuop.sandbox.admin import wait_for
from gpuop.sandbox.lifecycle import sandbox
from tests.faults.proxy import Fault, Proxy
from tests.faults.story import Story
from tests.helpers import DRIVER, PLUGIN, node, policy
from tests.maintenance.test_upgrades import job, spec

SYSTEMS = [("ubuntu", "24.04"), ("rhel", "9.4"), ("ubuntu", "22.04"), ("sles", "15.6")]
RESIDENTS, PASSERS = 2, 48
"""How many nodes of a round run pods, and how many are tainted to keep pods off and so cost the sandbox far less."""
NODES_A_CYCLE = len(SYSTEMS) * (RESIDENTS + PASSERS)
REST_SECONDS = 125
"""A rest lasts longer than the operator remembers a write or leaves garbage uncollected."""


@dataclass(frozen=True)
class Measure:
    """A metric of the operator that must not grow."""

    title: str
    metric: str
    allowance: float
    """The growth that still counts as flat."""

    def of(self, metrics):
        return metrics[self.metric]


MEASURES = [
    # The kernel may drop idle pages of files at any time, which would hide growth in the whole resident size.
    # Almost 4 MiB of what is allocated is not resident, and can become so although nothing has grown.
    Measure("anonymous KiB", "RssAnon", 4096),
    # The blocks go up and down by some 2,000 between rests. One block leaked for each node would add 8,000.
    Measure("heap blocks", "gpu_operator_heap_blocks", 3000),
    Measure("tasks", "gpu_operator_tasks", 0),
    Measure("descriptors", "process_open_fds", 2),
]


class Soak:
    """Keeps replacing the nodes under one operator, and samples the operator's metrics."""

    def __init__(self, story, proxy, operator):
        self._story, self._proxy, self._operator = story, proxy, operator
        self._began, self._rounds, self._nodes = time.monotonic(), itertools.count(), 0

    def run(self, cycles):
        """Returns each measure once the operator is at rest again."""
        for _ in range(cycles):
            for system in SYSTEMS:
                number = self._replace_the_fleet(system, PASSERS)
                if system == SYSTEMS[0]:
                    self._disturb()
                elif system == SYSTEMS[1]:
                    self._leave_an_upgrade_waiting(number)
            self._sample("churning", 1)
        time.sleep(REST_SECONDS)
        self._replace_the_fleet(SYSTEMS[-1], 0)
        return self._sample("at rest", 20)

    def _replace_the_fleet(self, system, tainted_count):
        """Replaces every node with one of a new name and another OS, so that one pool comes as another goes."""
        story, number = self._story, next(self._rounds)
        for old in story.all("Node"):
            story.delete(old)
        taint = {"spec": {"taints": [{"key": "soak", "effect": "NoSchedule"}]}}
        tainted_nodes = [
            story.create(node(f"passer-{number}-{index}", *system) | taint) for index in range(tainted_count)
        ]
        for index in range(RESIDENTS):
            story.create(node(f"resident-{number}-{index}", *system))
        wait_for(lambda: not story.all("Node", f"!{names.GPU_PRESENT}"), "the labels")
        for each in tainted_nodes:
            story.delete(each)
        first = f"resident-{number}-0"
        wait_for(lambda: any(pod["spec"].get("nodeName") == first for pod in story.pods(PLUGIN)), "pods")
        story.wait_for_status(state="ready", ready=RESIDENTS)
        self._nodes += RESIDENTS + tainted_count
        return number

    def _disturb(self):
        """Edits the driver DaemonSet and drops the watches.

        The driver's version is new in each cycle. Otherwise the operator would take the repeated edit for another
        controller's and back off.
        """
        story = self._story
        (driver,) = wait_for(lambda: len(found := story.all("DaemonSet", f"app={DRIVER}")) == 1 and found, "one pool")
        name = driver["metadata"]["name"]
        story.patch("DaemonSet", name, {"metadata": {"labels": {"app": "edited"}}})
        self._proxy.break_watches(Fault.DROPPED)
        wait_for(lambda: story.all("DaemonSet", f"app={DRIVER}"), "the repair")

    def _leave_an_upgrade_waiting(self, number):
        """Starts an upgrade that stays blocked, so that the next round deletes nodes in the middle of one."""
        job(self._story, f"job-{number}", f"resident-{number}-0", owned=False)
        self._story.set_spec(spec(f"2.{number}", maxParallelUpgrades=0, maxUnavailable="100%"))
        self._story.problem("UpgradeBlocked")

    def _sample(self, phase, seconds):
        """Returns the lowest sample of each measure, since idle connections and garbage go away only gradually."""
        samples = [time.sleep(1) or self._metrics() for _ in range(seconds)]
        lowest = [min(map(each.of, samples)) for each in MEASURES]
        print_row(phase, *(f"{value:.0f}" for value in (time.monotonic() - self._began, self._nodes, *lowest)))
        return lowest

    def _metrics(self):
        return self._operator.metrics() | {"RssAnon": 1024 * status_mib(self._operator.process.pid, "RssAnon")}


def print_row(*cells):
    print(*(f"{cell:>13}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--nodes", type=int, default=8000, help="how many come and go before each rest")
    parser.add_argument("--rests", type=int, default=1, help="after the warm-up's; the last two are compared")
    options = parser.parse_args()
    if options.nodes < NODES_A_CYCLE or options.rests < 1:
        parser.error(f"--nodes must be at least {NODES_A_CYCLE}, and --rests at least 1")
    # The first stretch is a warm-up, in which the bounded caches fill and Python enlarges its table of shared strings.
    stretches = [options.nodes // NODES_A_CYCLE] * (1 + options.rests)
    with (
        sandbox() as layout,
        tempfile.TemporaryDirectory(prefix="gpuop-soak-") as directory,
        Story(layout, Path(directory)) as story,
        Proxy(layout) as proxy,
    ):
        story.create(policy(spec()))
        with story.start_operator("--leader-elect", kubeconfig=story.kubeconfig_through(proxy)) as operator:
            print_row("", "seconds", "nodes", *(each.title for each in MEASURES))
            soak = Soak(story, proxy, operator)
            *_, before, after = map(soak.run, stretches)
    grown = [each.title for each, old, new in zip(MEASURES, before, after, strict=True) if new - old > each.allowance]
    print(f"Growing: {', '.join(grown)}." if grown else "Flat.")
    return 1 if grown else 0


if __name__ == "__main__":
    sys.exit(main())
