"""The facts that the rules start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from gpuop.decide.diagnosis.evidence import Evidence
from gpuop.decide.health import Slot
from gpuop.decide.node_plan import NodePlan
from gpuop.decide.upgrade.snapshot import Snapshot, Turn
from gpuop.model.names import Manifest
from gpuop.model.nodes import Node, gpu_counts
from gpuop.model.policy import PolicySpec
from gpuop.model.problems import Problem

STOCK_FIELDS = {"status": dict.fromkeys(("capacity", "allocatable", "conditions"), ...)}


def nvidia_counts(resources: Mapping[str, str]) -> dict[str, int]:
    others = {name: int(n) for name, n in resources.items() if name.startswith("nvidia.com/") and n.isdecimal()}
    return others | gpu_counts(resources)


@dataclass(frozen=True, slots=True)
class Stock:
    """A node's GPU resources. The kubelet counts unhealthy devices in the capacity only."""

    capacity: Mapping[str, int] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)
    complaint: str = ""
    """Why the node is not Ready."""
    others: Mapping[str, int] = field(default_factory=dict)
    """What else is allocatable under nvidia.com, such as the GPUs for virtual machines."""

    @classmethod
    def of(cls, node: Manifest) -> Self:
        status = node.get("status", {})
        unready = (
            each for each in status.get("conditions", ()) if each["type"] == "Ready" and each["status"] != "True"
        )
        complaint = next((each.get("message") or each.get("reason", "") for each in unready), "")
        gpus = gpu_counts(allocatable := status.get("allocatable", {}))
        others = {name: count for name, count in nvidia_counts(allocatable).items() if name not in gpus}
        return cls(gpu_counts(status.get("capacity", {})), gpus, complaint, others)


@dataclass(frozen=True)
class Scene:
    """What holds for all nodes."""

    policy: str
    spec: PolicySpec
    namespace: str
    now: float
    evidence: Evidence
    namespace_labels: Mapping[str, str] | None = None
    """None if they cannot be read."""
    daemonset_uids: Mapping[str, str] = field(default_factory=dict)
    has_discovery: bool = True
    has_gpu_nodes: bool = True
    operator_acts: bool = True
    """If not, that is the cause of whatever it has left undone."""

    def kubectl(self, arguments: str) -> str:
        return f"kubectl -n {self.namespace} {arguments}"


@dataclass(frozen=True)
class Patient:
    node: Node
    plan: NodePlan
    slots: Sequence[Slot] = ()
    problems: Sequence[Problem] = ()
    """All that the operator would say of it, upgrades aside."""
    stock: Stock = field(default_factory=Stock)
    upgrade: tuple[Snapshot, Turn] | None = None
    is_named: bool = False
    """The user asks why this very node has no GPUs, so even an intended reason is worth telling."""

    def slot(self, operand: str) -> Slot | None:
        return next((each for each in self.slots if each[0].operand == operand), None)
