"""`make soak`: nodes come and go under one operator, whose memory, tasks and file descriptors must stay flat."""

import argparse
import itertools
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from gpuop.sandbox.admin import wait_for
from gpuop.sandbox.lifecycle import sandbox
from tests.cluster.harness import POLICY
from tests.cluster.test_upgrades import job, spec
from tests.faults.proxy import Fault, Proxy
from tests.faults.story import Story
from tests.helpers import node, policy

FLEET = 10
SYSTEMS = [("ubuntu", "24.04"), ("rhel", "9.4"), ("ubuntu", "22.04"), ("sles", "15.6")]
ROUNDS_A_CYCLE = len(SYSTEMS)


@dataclass(frozen=True)
class Measure:
    title: str
    metric: str
    allowance: float
    """The growth that still counts as flat."""
    unit: int = 1


MEASURES = [
    Measure("resident KiB", "process_resident_memory_bytes", 1024, unit=1024),
    Measure("heap blocks", "gpu_operator_heap_blocks", 300),
    Measure("tasks", "gpu_operator_tasks", 0),
    Measure("descriptors", "process_open_fds", 4),
]


def replace_the_fleet(story, number):
    """With new names and another OS, so that a pool goes and one comes."""
    for old in story.all("Node"):
        story.delete(old)
    for index in range(FLEET):
        story.create(node(f"round-{number}-{index}", *SYSTEMS[number % len(SYSTEMS)]))
    first = f"round-{number}-0"
    wait_for(lambda: sum(pod["spec"].get("nodeName") == first for pod in story.pods()) > 3, "pods", 200)
    story.wait_for_status(state="ready", ready=FLEET)


def leave_an_upgrade_waiting(story, number):
    """The next round deletes these nodes in the middle of it."""
    job(story, f"job-{number}", f"round-{number}-0", owned=False)
    story.set_spec(spec(str(number), maxParallelUpgrades=0, maxUnavailable="100%"))
    story.problem("UpgradeBlocked")


def churn(story, proxy, operator):
    """Yields the operator's metrics at the same point of each cycle."""
    for number in itertools.count():
        replace_the_fleet(story, number)
        if number % ROUNDS_A_CYCLE == 0:
            yield number * FLEET, operator.metrics()
            story.patch("ConfigMap", "default-gpu-clients", {"data": {"clients.yaml": "edited"}})
            story.patch("ClusterPolicy", POLICY, {"spec": {"dcgm": {"enabled": True}}})
            proxy.break_watches(Fault.DROPPED)
        elif number % ROUNDS_A_CYCLE == 1:
            leave_an_upgrade_waiting(story, number)


def verdict(samples):
    """The first half warms up. Of each later quarter the lowest sample counts, since garbage awaits collection."""
    half, quarter = len(samples) // 2, len(samples) * 3 // 4
    is_flat = True
    for each in MEASURES:
        values = [metrics[each.metric] / each.unit for metrics in samples]
        before, after = min(values[half:quarter]), min(values[quarter:])
        is_flat &= (holds := after - before <= each.allowance)
        print(f"{each.title}: {before:.0f} -> {after:.0f}, {'flat' if holds else 'GROWING'}")
    return is_flat


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1200, help="how many pass through the cluster (at least 320)")
    if (total := parser.parse_args().nodes) < 320:
        parser.error("--nodes must be at least 320, or there are too few samples to compare")
    with (
        sandbox() as layout,
        tempfile.TemporaryDirectory(prefix="gpuop-soak-") as directory,
        Story(layout, Path(directory)) as story,
        Proxy(layout) as proxy,
    ):
        story.create(policy(spec()))
        with story.start_operator("--leader-elect", kubeconfig=story.kubeconfig_through(proxy)) as operator:
            began, samples = time.monotonic(), []
            print(*(f"{title:>13}" for title in ("seconds", "nodes", *(each.title for each in MEASURES))))
            for replaced, metrics in churn(story, proxy, operator):
                samples.append(metrics)
                row = (time.monotonic() - began, replaced, *(metrics[each.metric] / each.unit for each in MEASURES))
                print(*(f"{value:13.0f}" for value in row), flush=True)
                if replaced >= total:
                    return 0 if verdict(samples) else 1
    return 1


if __name__ == "__main__":
    sys.exit(main())
