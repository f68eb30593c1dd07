"""Running totals over all nodes. Changing one node costs the same however many there are."""

from collections import Counter, defaultdict
from typing import NamedTuple

from gpuop.base import names
from gpuop.base.immutable import one_copy_of
from gpuop.base.problems import Problem
from gpuop.observed.node import Node
from gpuop.observed.pool import Placement
from gpuop.observed.shared_mapping import for_many_reads
from gpuop.observed.upgrade_record import read_record
from gpuop.operands.registry import PROTECTED_BY_LABEL
from gpuop.reconcile.desired_node import POOL_LABELS, DesiredNode
from gpuop.reconcile.node_readiness import NodeHealth


class _Contribution(NamedTuple):
    """What one node adds to the totals that decide which objects exist."""

    placement: Placement | None
    pools: frozenset[str]
    has_gpu: bool
    is_discovered: bool


class PoolTotals:
    """The pools that the nodes need, and those that their labels still name."""

    def __init__(self) -> None:
        self._contributions: dict[str, _Contribution] = {}
        self._counts = Counter[_Contribution]()

    def put(self, node: Node, desired_node: DesiredNode) -> None:
        labels = for_many_reads(node.labels)
        pools = {labels[key] for key in POOL_LABELS if key in labels}
        if (record := read_record(node.annotations.get(names.UPGRADE))) and record.origin:
            # A rollback needs the old DaemonSet's revisions, and makes its own DaemonSet before it moves the node.
            pools |= {record.origin.pool, record.origin.last_good_pool}
        pools |= {f"{key}={labels[key]}" for key in PROTECTED_BY_LABEL.values() if key in labels}
        contribution = _Contribution(desired_node.placement, frozenset(pools), desired_node.has_gpu, node.is_discovered)
        if contribution != (before := self._contributions.get(node.name)):
            self._contributions[node.name] = one_copy_of(contribution)
            self._counts[contribution] += 1
            self._uncount(before)

    def remove(self, name: str) -> None:
        self._uncount(self._contributions.pop(name, None))

    def _uncount(self, contribution: _Contribution | None) -> None:
        if contribution:
            self._counts[contribution] -= 1
            if not self._counts[contribution]:
                del self._counts[contribution]

    @property
    def placements(self) -> frozenset[Placement]:
        return frozenset(contribution.placement for contribution in self._counts if contribution.placement)

    @property
    def in_use(self) -> frozenset[str]:
        return frozenset(pool for contribution in self._counts for pool in contribution.pools)

    @property
    def gpu_nodes(self) -> int:
        return sum(count for contribution, count in self._counts.items() if contribution.has_gpu)

    @property
    def has_discovery(self) -> bool:
        return any(contribution.is_discovered for contribution in self._counts)


class ReadinessTotals:
    """The health of every node that should run operands."""

    def __init__(self) -> None:
        self.health: dict[str, NodeHealth] = {}
        self.ready_nodes = self.working_nodes = self.serving_nodes = self._without_gpu = 0
        self.desired_pods = Counter[str]()
        self.ready_pods = Counter[str]()
        self.nodes_with: dict[Problem, set[str]] = defaultdict(set)

    @property
    def nodes(self) -> int:
        return len(self.health) - self._without_gpu

    def put(self, name: str, health: NodeHealth) -> None:
        if self.health.get(name) == health:
            return
        self.remove(name)
        self.health[name] = health = one_copy_of(health)
        self._count(health, 1)
        self.desired_pods.update(health.desired)
        self.ready_pods.update(health.ready)
        for problem in health.problems:
            self.nodes_with[problem].add(name)

    def remove(self, name: str) -> None:
        if (health := self.health.pop(name, None)) is None:
            return
        self._count(health, -1)
        self.desired_pods.subtract(health.desired)
        self.ready_pods.subtract(health.ready)
        for problem in health.problems:
            self.nodes_with[problem].discard(name)
            if not self.nodes_with[problem]:
                del self.nodes_with[problem]

    def _count(self, health: NodeHealth, change: int) -> None:
        self.ready_nodes += change * (health.is_ready and not health.is_held)
        self.working_nodes += change * health.is_working
        self.serving_nodes += change * health.is_serving
        self._without_gpu += change * (not health.has_gpu)
