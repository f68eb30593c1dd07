"""Lists the users' pods on the nodes that a change concerns, and their PodDisruptionBudgets."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from gpuop.api.cluster_policy import PolicySpec
from gpuop.base.names import OPERAND
from gpuop.commands.plan.diff.evictions import AffectedPod
from gpuop.controller.cluster_cache import ClusterCache
from gpuop.controller.workload_pods import WorkloadPodLister
from gpuop.kube.client import FROM_MEMORY, Client, Object
from gpuop.kube.decoding import Decoder
from gpuop.kube.errors import tolerating
from gpuop.kube.resources import DISRUPTION_BUDGETS, PODS, RESOURCE_CLAIMS, Resource
from gpuop.observed.pdb import PodDisruptionBudget
from gpuop.observed.workload_pod import WORKLOAD_POD_FIELDS, claim_names

_FEW_NODES = 20
_DECODER = Decoder(WORKLOAD_POD_FIELDS)


def are_many(nodes: Collection[str]) -> bool:
    """Whether the pods of these nodes are listed with those of the whole cluster."""
    return len(nodes) > _FEW_NODES


def _lists(nodes: Collection[str], ours: str) -> list[tuple[str, dict[str, str]]]:
    """Returns the namespaces and selectors of list requests that together find each pod once.

    A few nodes get a request each. For many nodes, the requests cover the cluster but leave out the operands.
    """
    if not are_many(nodes):
        return [("", {"fieldSelector": f"spec.nodeName={name}"}) for name in sorted(nodes)]
    theirs = f"metadata.namespace!={ours},status.phase!=Succeeded,status.phase!=Failed"
    return [("", {"fieldSelector": theirs}), (ours, {"labelSelector": f"!{OPERAND}"})]


class _ReadersLister(WorkloadPodLister):
    """Lists for a user who may be refused a ResourceClaim, which then counts as a claim on a GPU."""

    def __init__(self, client: Client, namespace: str, cluster: ClusterCache | None, unseen: set[str]) -> None:
        super().__init__(client, namespace, lambda _: None, cluster)
        self._unseen = unseen

    async def has_gpu_claim(self, pod: Object) -> bool:
        if not claim_names(pod):
            return False
        with _noting_refusal_of(RESOURCE_CLAIMS[0], self._unseen):
            return await super().has_gpu_claim(pod)
        return True


class AffectedPods:
    """Lists the users' pods of many nodes at once. The operator lists a node's only when it is about to disturb it."""

    def __init__(self, client: Client, namespace: str, cluster: ClusterCache | None = None) -> None:
        self._client, self._namespace = client, namespace
        self.by_node = defaultdict[str, list[AffectedPod]](list)
        self.unseen: set[str] = set()
        self.lister = _ReadersLister(client, namespace, cluster, self.unseen)
        self._listed: set[str] = set()
        self._unloaded = defaultdict[str, list[AffectedPod | Object]](list)
        """The pods that have been listed ahead. One with a claim is not read yet, since that takes more requests."""

    async def load(self, nodes: Collection[str], spec: PolicySpec) -> None:
        """Adds the nodes' pods to `by_node`."""
        await self.list_ahead(nodes, spec)
        for name in sorted(self._unloaded.keys() & nodes):
            listed = self._unloaded.pop(name)
            read = [each if isinstance(each, AffectedPod) else await self._read(each, spec) for each in listed]
            # An older API server lists from its cache in no order, and the same change must give the same plan.
            if pods := sorted(filter(None, read), key=lambda each: str(each.workload_pod)):
                self.by_node[name] = pods

    async def list_ahead(self, nodes: Collection[str], spec: PolicySpec) -> None:
        """Lists the pods of nodes that may be loaded later."""
        nodes = set(nodes) - self._listed
        self._listed |= nodes
        for namespace, selectors in _lists(nodes, self._namespace):
            with _noting_refusal_of(PODS, self.unseen):
                async for page in self._client.pages(PODS, namespace, _DECODER, **selectors, **FROM_MEMORY):
                    for pod in (each for each in page["items"] if each["spec"].get("nodeName") in nodes):
                        if kept := pod if claim_names(pod) else await self._read(pod, spec):
                            self._unloaded[pod["spec"]["nodeName"]].append(kept)

    async def _read(self, pod: Object, spec: PolicySpec) -> AffectedPod | None:
        workload_pod = await self.lister.read(pod, spec)
        return AffectedPod.of(workload_pod, pod) if workload_pod else None

    async def budgets(self) -> list[PodDisruptionBudget]:
        with _noting_refusal_of(DISRUPTION_BUDGETS, self.unseen):
            return [
                budget
                for budget in map(PodDisruptionBudget.of, await self._client.list_all(DISRUPTION_BUDGETS))
                if budget
            ]
        return []


@contextmanager
def _noting_refusal_of(resource: Resource, unseen: set[str]) -> Iterator[None]:
    with tolerating(403):
        yield
        return
    unseen.add(resource.plural)
