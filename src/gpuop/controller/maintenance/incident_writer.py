"""Keeps the GpuIncidents equal to the nodes' repair records, posts an event for each step, and removes old ones."""

from collections.abc import Callable, Iterable

from gpuop.base.names import Manifest
from gpuop.base.problems import Problem
from gpuop.controller.cluster_cache import ClusterCache
from gpuop.controller.events import post_event
from gpuop.controller.failures import refusal
from gpuop.controller.kinds import INCIDENTS
from gpuop.kube.client import Client
from gpuop.kube.errors import ApiError
from gpuop.kube.queue import WorkQueue
from gpuop.kube.resources import NODES
from gpuop.maintenance.repair.incidents import incident_name, step_manifest, unwritten_incidents
from gpuop.observed.incident import Incident
from gpuop.observed.node import Node
from gpuop.observed.repair_record import Outcome, RepairPhase, RepairStep, StepName, repair_record

_OLD_ONES = ""
"""The queue's key for the removal of old incidents. Every other key is a node's name."""
_GOOD_NEWS = (StepName.RESET, StepName.REBOOTED, StepName.TEST_PASSED, StepName.CLOSED)


class IncidentWriter:
    """Works through a queue of nodes, and writes each one's repair record into its GpuIncidents."""

    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        on_step: Callable[[StepName], None],
        on_closed: Callable[[Incident], None],
    ) -> None:
        self._client, self._cluster, self._history = client, cluster, cluster.history
        self._on_step, self._on_closed = on_step, on_closed
        # A new incident takes three requests with its events, and has to keep up with eight quarantines at a time.
        self.queue = WorkQueue[str]("store GPU incidents", self._store, workers=24)
        self._refusal: Problem | None = None

    def problems(self) -> Iterable[Problem]:
        return filter(None, [self._refusal])

    def schedule(self, nodes: Iterable[str], have_incidents_changed: bool) -> None:
        for name in nodes:
            node = self._cluster.nodes.items.get(name)
            if name in self._history.open or (node and repair_record(node)):
                self.queue.add(name)
        if have_incidents_changed:
            self.queue.add(_OLD_ONES)

    async def _store(self, name: str) -> None:
        problem = None
        try:
            if self._cluster.incidents.is_served:
                await (self._remove_old_ones() if name == _OLD_ONES else self._mirror(name))
        except ApiError as error:
            problem = refusal("a GpuIncident", error)
            raise
        finally:
            if problem != self._refusal:
                self._refusal = problem
                self._cluster.wake.set()

    async def _mirror(self, name: str) -> None:
        node = self._cluster.nodes.items.get(name)
        record = node and repair_record(node)
        if node and record:
            for manifest in list(unwritten_incidents(node, record, self._history)):
                await self._apply(node, manifest)
        current = {incident_name(node, each) for each in record.faults} if node and record else set()
        # A record that has been lost has no faults until the gate has read the agent's report again.
        if not (record and not record.faults):
            for incident in [it for key, it in self._history.open.get(name, {}).items() if key not in current]:
                await self._close(incident, node)

    async def _apply(self, node: Node, manifest: Manifest) -> None:
        before = self._history.get(node.name, manifest["metadata"]["name"])
        written = await self._client.apply(INCIDENTS, manifest)
        self._cluster.incidents.note(written)
        after, about = Incident.from_manifest(written), {"name": node.name, "uid": node.uid}
        if after.outcome and not (before and before.outcome):
            self._on_closed(after)
        for step in (each for each in after.steps if not before or each not in before.steps):
            message = " ".join(filter(None, (after.gpu, step.detail, f"(GpuIncident {after.name})")))
            self._on_step(step.name)
            kind = "Normal" if step.name in _GOOD_NEWS else "Warning"
            await post_event(self._client, NODES, about, kind, step.name, message)

    async def _close(self, incident: Incident, seen: Node | None) -> None:
        """The node is read afresh, since its watch may lag behind that of the incidents."""
        fresh = await self._client.get(NODES, incident.node)
        if (fresh and fresh["metadata"]["resourceVersion"]) != (seen and seen.resource_version):
            if fresh:
                self._cluster.nodes.note(fresh)
            self.queue.add_after(incident.node, 1)
            return
        outcome = Outcome.ABANDONED if seen else Outcome.NODE_DELETED
        steps = (*incident.steps, RepairStep(StepName.CLOSED, int(self._cluster.clock()), detail=outcome))
        status = {"phase": RepairPhase.CLOSED, "outcome": outcome, "steps": list(map(step_manifest, steps))}
        written = await self._client.patch(INCIDENTS, incident.name, {"status": status})
        self._cluster.incidents.note(written)
        self._on_closed(Incident.from_manifest(written))

    async def _remove_old_ones(self) -> None:
        expired, next_at = self._history.expired(self._cluster.clock())
        for each in expired:
            await self._client.delete(INCIDENTS, {"metadata": {"name": each.name, "uid": each.uid}})
        if next_at:
            self.queue.add_after(_OLD_ONES, next_at - self._cluster.clock())
