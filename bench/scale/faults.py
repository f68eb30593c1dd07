"""Measures how soon the operator reports a burst of GPU faults. The nodes' health agents are simulated."""

import asyncio
import itertools
import time

from bench.scale import fixtures
from gpuop.controller.kinds import INCIDENTS, POLICIES
from gpuop.kube.resources import EVENTS, NODES, PODS
from gpuop.observed.repair_record import StepName

_REASONS = ("GpuFault", "Repairing", "RepairWaiting")
_SHARE = 25
"""One node in so many faults."""
_POD_CHANGE_SECONDS = 0.2


async def burst(rig, operator, count):
    """Some pod keeps changing, as in any large cluster. Without that the repairs would wait, and cost nothing."""
    changing = asyncio.create_task(_keep_changing_a_pod(rig))
    try:
        return await _burst(rig, operator, count)
    finally:
        changing.cancel()


async def _keep_changing_a_pod(rig):
    for number in itertools.count():
        await rig.client.patch(PODS, "web-0", {"metadata": {"annotations": {"changes": str(number)}}}, "default")
        await asyncio.sleep(_POD_CHANGE_SECONDS)


async def _burst(rig, operator, count):
    """Each time runs from the first agent's write, so it includes the time that the API server takes for them all."""
    await operator.until_idle()
    faulty = [f"gpu-{number:05}" for number in range(0, count, _SHARE)]
    trail, began, cpu = rig.trail(), time.time(), operator.cpu_seconds()
    await asyncio.gather(*(rig.client.patch_status(NODES, name, fixtures.fault(name)) for name in faulty))
    written = time.time() - began
    events = {"fieldSelector": f"reason={StepName.DETECTED}"}

    async def is_in_status():
        problems = (await rig.client.get(POLICIES, "bench"))["status"].get("problems", ())
        return sum(each.get("nodeCount", 0) for each in problems if each["reason"] in _REASONS) >= len(faulty)

    async def has_every_incident():
        return await rig.client.count(INCIDENTS) == len(faulty)

    await operator.until(is_in_status, every=0.25)
    in_status = time.time() - began
    await operator.until(has_every_incident, every=1)
    await operator.until_idle()
    detections = {each["metadata"]["name"] for each in await rig.client.list_all(EVENTS, **events)}
    assert len(detections) == len(faulty)
    writes = trail.writes()

    def until_the_last(resource, wanted):
        firsts = {each.name: each.at for each in reversed(writes) if each.resource == resource and each.code < 300}
        return max(firsts[name] for name in wanted or firsts) - began

    return {
        f"{len(faulty)} nodes fault at once: the last agent has written, s": written,
        "The policy's status counts them all, s": in_status,
        "The last is in quarantine, s": until_the_last("nodes", faulty),
        "The last has its GpuIncident, s": until_the_last(INCIDENTS.plural, ()),
        "CPU until the operator is idle again, s": operator.cpu_seconds() - cpu,
    }
