"""Measures a device plugin from outside, on simulated GPUs: ours, and beside it a peer given as a command line.

The peer must serve under $GPUOP_ROOT/var/lib/kubelet/device-plugins and become the process that was started.
"""

import argparse
import os
import shlex
import signal
import statistics
import time

from bench.measure import cpu_seconds, peak_mib
from tests.node.harness import PROGRAMS, sharing, simulated_node

IDLE_SECONDS = 20


def seconds_until(condition):
    began = time.perf_counter()
    while not condition():
        if time.perf_counter() - began > 60:
            raise TimeoutError
        time.sleep(0.002)
    return time.perf_counter() - began


def median_ms(call, times):
    def once():
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    return 1000 * statistics.median(once() for _ in range(times))


def start(node, command):
    began = time.perf_counter()
    plugin = node.spawn(command)
    seconds_until(node.kubelet.healthy)
    return plugin, 1000 * (time.perf_counter() - began)


def measure(command):
    with simulated_node("a100") as node:
        starts = []
        for _ in range(5):
            plugin, milliseconds = start(node, command)
            starts.append(milliseconds)
            plugin.stop()
            seconds_until(lambda: not node.kubelet.healthy())
        yield "start to first offer, ms", statistics.median(starts)
        pid = start(node, command)[0].process.pid
        gpus = node.kubelet.healthy()
        yield "Allocate, ms", median_ms(lambda: node.kubelet.allocate(gpus[0]), 2000)
        yield "choose 4 of 8, ms", median_ms(lambda: node.kubelet.prefer(4, gpus), 100)
        yield "peak memory, MiB", peak_mib(pid)
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        yield "idle, % of a core", 100 * (cpu_seconds(pid) - before) / IDLE_SECONDS
    with simulated_node("a100-16") as node:
        start(node, command)
        gpus = node.kubelet.healthy()
        yield "choose 8 of 16, ms", median_ms(lambda: node.kubelet.prefer(8, gpus), 5)


def measure_mps():
    with simulated_node("a100") as node:
        node.plugin(sharing("mps")).wait_to_say("registered")
        daemon = node.run("mps-control-daemon", config=sharing("mps"))
        seconds_until((node.root / "mps/nvidia.com/gpu/.started").exists)
        yield "MPS up to replicas offered, ms", 1000 * seconds_until(node.kubelet.healthy)
        os.kill(node.mps()["pid"], signal.SIGKILL)
        yield "control daemon killed to withdrawn, ms", 1000 * seconds_until(lambda: not node.kubelet.healthy())
        seconds_until(node.kubelet.healthy)
        os.kill(node.mps()["pid"], signal.SIGSTOP)
        yield "control daemon frozen to withdrawn, ms", 1000 * seconds_until(lambda: not node.kubelet.healthy())
        os.kill(node.mps()["pid"], signal.SIGCONT)
        seconds_until(node.kubelet.healthy)
        daemon.process.kill()
        yield "mps-control-daemon killed to withdrawn, ms", 1000 * seconds_until(lambda: not node.kubelet.healthy())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=shlex.split)
    peer = parser.parse_args().peer
    ours = dict(measure([PROGRAMS / "nvidia-device-plugin"])) | dict(measure_mps())
    theirs = dict(measure(peer)) if peer else {}
    print(f"{'':44}{'gpuop':>10}{'peer' if peer else '':>10}")
    for name, value in ours.items():
        print(f"{name:44}{value:10.2f}" + (f"{theirs[name]:10.2f}" if name in theirs else ""))


if __name__ == "__main__":
    main()
