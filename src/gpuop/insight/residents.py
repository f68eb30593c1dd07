"""The users' pods on the nodes that an upgrade concerns, and their disruption budgets."""

from collections import defaultdict
from collections.abc import Collection

from gpuop.controller.tenants import Tenants
from gpuop.decide.changes.evictions import Resident
from gpuop.kube.client import FROM_MEMORY, Client, Object
from gpuop.kube.errors import ApiError
from gpuop.kube.resources import DISRUPTION_BUDGETS, PODS, RESOURCE_CLAIMS, Resource
from gpuop.model import names
from gpuop.model.budgets import Budget
from gpuop.model.names import OPERAND
from gpuop.model.policy import PolicySpec
from gpuop.model.tenants import Tenant

_FEW_NODES = 20


def _lists(nodes: Collection[str], ours: str) -> list[tuple[str, dict[str, str]]]:
    """Namespaces and selectors that find each pod once. Of many nodes, they leave out the operands at least."""
    if len(nodes) <= _FEW_NODES:
        return [("", {"fieldSelector": f"spec.nodeName={name}"}) for name in sorted(nodes)]
    theirs = f"metadata.namespace!={ours},status.phase!=Succeeded,status.phase!=Failed"
    return [("", {"fieldSelector": theirs}), (ours, {"labelSelector": f"!{OPERAND}"})]


class Residents(Tenants):
    """Lists them all at once, where the operator lists each node's as its turn comes."""

    def __init__(self, client: Client, namespace: str) -> None:
        super().__init__(client, namespace, lambda _: None)
        self.by_node = defaultdict[str, list[Resident]](list)
        self.unseen: set[str] = set()

    async def load(self, nodes: Collection[str], spec: PolicySpec) -> None:
        classes = (spec.operator.runtime_class, *names.CDI_RUNTIME_CLASSES)
        for namespace, selectors in _lists(nodes, self._namespace):
            try:
                async for page in self._client.pages(PODS, namespace, **selectors, **FROM_MEMORY):
                    for pod in (each for each in page["items"] if each["spec"].get("nodeName") in nodes):
                        if tenant := Tenant.of(pod, self._namespace, classes, await self._may_hold_a_claim(pod)):
                            self.by_node[pod["spec"]["nodeName"]].append(Resident.of(tenant, pod))
            except ApiError as error:
                self._note(error, PODS)

    async def budgets(self) -> list[Budget]:
        try:
            return [budget for budget in map(Budget.of, await self._client.list_all(DISRUPTION_BUDGETS)) if budget]
        except ApiError as error:
            self._note(error, DISRUPTION_BUDGETS)
            return []

    async def _may_hold_a_claim(self, pod: Object) -> bool:
        try:
            return await self._has_gpu_claim(pod)
        except ApiError as error:
            self._note(error, RESOURCE_CLAIMS[0])
            return True

    def _note(self, error: ApiError, resource: Resource) -> None:
        if error.status != 403:
            raise error
        self.unseen.add(resource.plural)
