"""Computes the desired state once for each kind of node."""

from collections.abc import Callable

from gpuop.observed.node import Node
from gpuop.reconcile.desired_node import DesiredNode
from gpuop.reconcile.node_kind_cache import NodeKindCache


class DesiredNodeCache(NodeKindCache[DesiredNode]):
    """Shares one `DesiredNode` among alike nodes, unless it changes with time."""

    def __init__(self, compute: Callable[[Node], DesiredNode]) -> None:
        super().__init__(compute, is_lasting=lambda desired: desired.revisit_at is None)
