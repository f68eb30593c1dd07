"""The labels that each node should have, and the pools that follow from them."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from gpuop.controller.cluster_cache import ClusterCache
from gpuop.observed.node import Node
from gpuop.observed.pool import DriverPool
from gpuop.reconcile.active_policy import ActiveSettings
from gpuop.reconcile.desired_node import DesiredNode
from gpuop.reconcile.desired_node_cache import DesiredNodeCache
from gpuop.reconcile.node_readiness import is_open_for_work
from gpuop.reconcile.nvidia_operator import beside_a_foreign_driver
from gpuop.reconcile.totals import PoolTotals


class DesiredNodes:
    """Keeps the desired state of every node under one revision of the settings."""

    def __init__(self, cluster: ClusterCache, settings: ActiveSettings | None, gpu_grace: timedelta) -> None:
        self._cluster, self._settings, self._gpu_grace = cluster, settings, gpu_grace
        self._by_kind = DesiredNodeCache(self._compute)
        self.with_operands: dict[str, DesiredNode] = {}
        """The nodes that should run operands, by name."""
        self.pools = PoolTotals()

    def _compute(self, node: Node) -> DesiredNode:
        now = datetime.fromtimestamp(self._cluster.clock(), UTC)
        return self._settings.desired_node(node, now, self._gpu_grace) if self._settings else DesiredNode()

    def of(self, node: Node) -> DesiredNode:
        """Computes what the node should look like now, without recording it."""
        desired = self._by_kind.get(node)
        if self._cluster.foreign_drivers.get(node.name):
            desired = beside_a_foreign_driver(desired)
        taint = self.startup_taint_on(node.name)
        if taint and desired.placement and is_open_for_work(node, self._cluster.pods_on(node.name)):
            return replace(desired, lifted_taint=taint)
        return desired

    def reads_pods_of(self, name: str) -> bool:
        """Whether `of` goes by the node's pods. If not, its result is that of an alike node without a name."""
        return bool(self._cluster.foreign_drivers.get(name) or self.startup_taint_on(name))

    def startup_taint_on(self, name: str) -> str | None:
        """Returns the key of the policy's startup taint, if the node still has that taint."""
        key = self._settings.spec.startup_taint if self._settings else None
        node = self._cluster.nodes.items.get(name) if key else None
        return key if node and any(taint.key == key for taint in node.taints) else None

    def driver_pool_of(self, name: str) -> DriverPool | None:
        desired = self.with_operands.get(name)
        return desired.placement.driver if desired and desired.placement else None

    def update(self, name: str) -> None:
        """Records a node that has changed or gone."""
        node = self._cluster.nodes.items.get(name)
        desired = self.of(node) if node else DesiredNode()
        if node:
            self.pools.put(node, desired)
        else:
            self.pools.remove(name)
        if desired.placement:
            self.with_operands[name] = desired
        else:
            self.with_operands.pop(name, None)
