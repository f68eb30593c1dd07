"""The users' pods on a node that the gate is about to disturb. They are listed afresh for each decision."""

from collections.abc import Callable
from dataclasses import replace

from gpuop.api.cluster_policy import PolicySpec
from gpuop.base import names
from gpuop.base.immutable import immutable
from gpuop.base.names import Manifest
from gpuop.controller.cluster_cache import ClusterCache
from gpuop.controller.pod_watches import PodWatches
from gpuop.kube.cache import Cache
from gpuop.kube.client import Client, Object
from gpuop.kube.errors import tolerating
from gpuop.kube.resources import DISRUPTION_BUDGETS, PODS, RESOURCE_CLAIMS, RUNTIME_CLASSES
from gpuop.maintenance.drain import budget_refusal
from gpuop.observed.pdb import PodDisruptionBudget
from gpuop.observed.workload_pod import WorkloadPod, claim_names, holds_a_gpu


@immutable()
class _GpuRuntimeClasses:
    """The RuntimeClasses through which a pod may have been given GPUs."""

    configured: str
    live: Cache[Manifest] | None

    def __contains__(self, name: object) -> bool:
        if name in (self.configured, *names.CDI_RUNTIME_CLASSES):
            return True
        if not isinstance(name, str) or self.live is None or not self.live.synced.is_set():
            return False
        # When the policy renames our class, we delete the old one, and its pods keep running.
        found = self.live.items.get(name)
        return (
            not found or names.OPERAND in found["metadata"].get("labels", ()) or found["handler"].startswith("nvidia")
        )


class WorkloadPodLister:
    """Lists a node's workload pods, and watches them while a step waits for them."""

    def __init__(
        self, client: Client, namespace: str, on_change: Callable[[str], None], cluster: ClusterCache | None = None
    ) -> None:
        self._client, self._namespace, self._cluster = client, namespace, cluster
        self._watches = PodWatches(client, on_change)

    async def on(self, node: str, spec: PolicySpec, with_budgets: bool = False) -> list[WorkloadPod]:
        """`with_budgets` also finds out which pods a PodDisruptionBudget keeps from being evicted."""
        pods = await self._client.list_few(PODS, fieldSelector=f"spec.nodeName={node}")
        for pod in pods:
            metadata = pod["metadata"]
            if (
                self._cluster
                and metadata["namespace"] == self._namespace
                and names.OPERAND in metadata.get("labels", ())
            ):
                self._cluster.pods.note(pod)
        found = [workload_pod for pod in pods if (workload_pod := await self.read(pod, spec))]
        namespaces = sorted({pod.namespace for pod in found}) if with_budgets else ()
        budgets = [budget for namespace in namespaces for budget in await self._budgets_in(namespace)]
        return [replace(pod, budget_refusal=budget_refusal(pod, budgets)) for pod in found] if budgets else found

    def follow(self, node: str, is_needed: bool) -> None:
        """Starts or stops following the node's pods. Meanwhile, any change among them queues the node again."""
        self._watches.follow(node, is_needed)

    async def read(self, pod: Object, spec: PolicySpec) -> WorkloadPod | None:
        live = self._cluster.ours[RUNTIME_CLASSES.kind] if self._cluster else None
        classes = _GpuRuntimeClasses(spec.operator.runtime_class, live)
        return WorkloadPod.of(pod, self._namespace, classes, await self.has_gpu_claim(pod))

    async def has_gpu_claim(self, pod: Object) -> bool:
        for name in claim_names(pod):
            claim = None
            for version in RESOURCE_CLAIMS:
                claim = claim or await self._client.get(version, name, pod["metadata"]["namespace"])
            if claim and holds_a_gpu(claim):
                return True
        return False

    async def _budgets_in(self, namespace: str) -> list[PodDisruptionBudget]:
        """Under an older release's role we may not list them. The API server still refuses what they forbid."""
        with tolerating(403):
            found = await self._client.list_all(DISRUPTION_BUDGETS, namespace)
            return list(filter(None, map(PodDisruptionBudget.of, found)))
        return []
