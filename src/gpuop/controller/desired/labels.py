"""Each node's label changes: those that the node writer makes at once, and those that wait for the gate."""

from gpuop.controller.cluster_cache import ClusterCache
from gpuop.controller.desired.nodes import DesiredNodes
from gpuop.controller.desired.objects import ObjectRenderer
from gpuop.observed.node import Node
from gpuop.reconcile.desired_node import Changes, DesiredNode
from gpuop.reconcile.node_kind_cache import NodeKindCache


class NodeLabels:
    """Keeps track of which nodes have changes of either kind."""

    def __init__(self, cluster: ClusterCache, nodes: DesiredNodes, objects: ObjectRenderer) -> None:
        self._cluster, self._nodes, self._objects = cluster, nodes, objects
        self.unwritten: set[str] = set()
        """The nodes whose labels, annotations or taints the node writer has yet to change."""
        self.deferred: set[str] = set()
        """The nodes with a label change that would stop a pod."""
        self._by_kind = NodeKindCache(
            lambda node: objects.label_rules.split(node, nodes.of(node), ()), lambda split: not split[0].revisit_at
        )

    def of(self, node: Node, desired: DesiredNode | None = None) -> tuple[DesiredNode, Changes]:
        """Returns what to write now, and what to defer. `desired` must be the node's own, and only saves time."""
        rules = self._objects.label_rules
        if self._objects.goes_by_kind(node.name):
            return self._by_kind.get(node, rules)
        pods = self._cluster.pods_on(node.name) if rules.unprotected else ()
        return rules.split(node, desired or self._nodes.of(node), pods)

    def update(self, name: str) -> bool:
        """Records a node that has changed or gone. Returns True if it needs a write, now or at a set time."""
        node = self._cluster.nodes.items.get(name)
        now, later = self.of(node, self._nodes.with_operands.get(name)) if node else (DesiredNode(), {})
        for nodes, belongs in ((self.unwritten, now.needs_write), (self.deferred, later)):
            (nodes.add if belongs else nodes.discard)(name)
        return bool(now.needs_write or now.revisit_at)
