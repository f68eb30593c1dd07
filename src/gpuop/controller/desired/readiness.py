"""Which nodes are ready, and what keeps the others from it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from gpuop.base import names
from gpuop.base.problems import Problem
from gpuop.controller.cluster_cache import ClusterCache
from gpuop.controller.desired.nodes import DesiredNodes
from gpuop.controller.desired.objects import ObjectRenderer
from gpuop.observed.node import Node
from gpuop.observed.repair_record import health_report
from gpuop.reconcile.desired_node import DesiredNode
from gpuop.reconcile.expected_pods import expected_pods_on
from gpuop.reconcile.gpu_supply import offer_due_at
from gpuop.reconcile.node_configs import config_problems
from gpuop.reconcile.node_kind_cache import NodeKindCache
from gpuop.reconcile.node_readiness import NodeHealth, assess, assess_undiscovered
from gpuop.reconcile.pod_security import pod_security_problem
from gpuop.reconcile.policy_status import NO_DISCOVERY
from gpuop.reconcile.totals import ReadinessTotals
from gpuop.reconcile.undiscovered import NONE_DISCOVERED_YET, awaits_discovery


class Readiness:
    """Keeps the readiness totals that the policy and each NVIDIADriver report in their status."""

    def __init__(self, cluster: ClusterCache, nodes: DesiredNodes, objects: ObjectRenderer) -> None:
        self._cluster, self._nodes, self._objects = cluster, nodes, objects
        self.totals = ReadinessTotals()
        self.by_driver: dict[str, ReadinessTotals] = defaultdict(ReadinessTotals)
        """Each NVIDIADriver counts the nodes that it selects, and only their driver pods."""
        self.of_gpu_cluster = ReadinessTotals()
        """Counts the nodes that run the DRA driver."""
        self.judged: set[str] = set()
        """The nodes that have been judged since the metrics last emptied this set."""
        self._held: set[str] = set()
        self._undiscovered: set[str] = set()
        """The nodes that are Ready, and that discovery has yet to label."""
        self._starting: dict[str, tuple[float, Problem | None]] = {}
        """For each node whose new plugin offers nothing yet: when that becomes a fault, and the gate's problem."""
        self._before_any_pod = NodeKindCache(
            lambda node: assess(_unreported(node), nodes.of(node), objects.label_rules.daemonsets, ())
        )

    def pods_on_held_nodes(self, daemonset: str) -> int:
        return sum(pod.daemonset == daemonset for name in self._held for pod in self._cluster.pods_on(name))

    def update(self, name: str, upgrade_problem: Problem | None) -> None:
        node, desired = self._cluster.nodes.items.get(name), self._nodes.with_operands.get(name)
        self.judged.add(name)
        for owner, totals in self.by_driver.items():
            if desired is None or owner not in desired.claimants:
                totals.remove(name)
        (self._held.add if node and names.HOLD in node.annotations else self._held.discard)(name)
        is_undiscovered = node is not None and desired is None and awaits_discovery(node)
        is_due = node and is_undiscovered and node.ready and self._is_reached_by_discovery(node)
        (self._undiscovered.add if is_due else self._undiscovered.discard)(name)
        self._starting.pop(name, None)
        self.of_gpu_cluster.remove(name)
        if node and desired:
            self._update_gpu_node(node, desired, upgrade_problem)
        elif node and upgrade_problem and name not in self._held:
            # The node should run no operand, but waits to have one removed.
            is_serving = node.ready and not node.cordoned and node.offers_gpus
            self.totals.put(name, NodeHealth(problems=(upgrade_problem,), is_working=node.ready, is_serving=is_serving))
        elif node and is_undiscovered and (health := self._health_of_undiscovered(node)):
            self.totals.put(name, health)
        else:
            self.totals.remove(name)

    def update_due(self) -> float | None:
        """Judges again the nodes whose verdict changes with time. Returns the seconds until the next one's does."""
        now = self._cluster.clock()
        for name, (due, upgrade_problem) in list(self._starting.items()):
            if due <= now:
                self.update(name, upgrade_problem)
        return min((due - now for due, _ in self._starting.values()), default=None)

    def problems(self, namespace: str) -> Iterator[Problem]:
        """Yields what keeps every node from being ready, now or as soon as one of its pods is replaced."""
        labels = {**self._cluster.namespace.items.get(namespace, {}), **self._objects.desired.namespace_labels}
        yield from filter(None, [pod_security_problem(namespace, labels)])
        if self._undiscovered and not (self._nodes.pools.has_discovery or self._nodes.pools.gpu_nodes):
            yield NONE_DISCOVERED_YET if self._has_own_discovery else replace(NO_DISCOVERY, warning=False)

    @property
    def _has_own_discovery(self) -> bool:
        return bool(self._objects.context and self._objects.context.spec.discovery.builtin)

    def _is_reached_by_discovery(self, node: Node) -> bool:
        """The policy may keep gpuop's discovery to GPU nodes, of which an autoscaled cluster has none at times."""
        discovery = [each for each in self._objects.daemonsets if each.operand == "discovery"]
        return not self._has_own_discovery or any(expected_pods_on(node, DesiredNode(), discovery, ()))

    def _health_of_undiscovered(self, node: Node) -> NodeHealth | None:
        if self._nodes.of(node).has_gpu:
            return None
        return assess_undiscovered(node, self._objects.daemonsets, self._cluster.pods_on(node.name))

    def _update_gpu_node(self, node: Node, desired: DesiredNode, upgrade_problem: Problem | None) -> None:
        if (context := self._objects.context) is None:
            return
        configs = config_problems(context, node, desired, self._cluster.config_maps.items)
        pods, daemonsets, now = self._cluster.pods_on(node.name), self._objects.daemonsets, self._cluster.clock()
        if upgrade_problem and desired.labels:
            # A label that the gate has yet to change has started no pod, so none is missed.
            desired = self._objects.label_rules.split(node, desired, pods)[0]
        if pods or upgrade_problem or configs or not self._is_judged_by_its_kind(node, desired):
            self.totals.put(node.name, assess(node, desired, daemonsets, pods, upgrade_problem, configs, now))
        else:
            self.totals.put(node.name, self._before_any_pod.get(node, self._objects.label_rules))
        if desired.label(node, names.DEPLOY + "dra-driver"):
            self.of_gpu_cluster.put(node.name, self.totals.health[node.name])
        for owner in desired.claimants:
            drivers = [each for each in daemonsets if each.operand == "driver"]
            self.by_driver[owner].put(node.name, assess(node, desired, drivers, pods, upgrade_problem))
        if not node.offers_gpus:
            due = max((offer_due_at(pod) for pod in pods if pod.role == "device-plugin"), default=now)
            if due > now:
                self._starting[node.name] = due, upgrade_problem

    def _is_judged_by_its_kind(self, node: Node, desired: DesiredNode) -> bool:
        """In a new cluster, thousands of alike nodes wait for their first pod."""
        report = health_report(node)
        return self._objects.goes_by_kind(node.name) and not (desired.revisit_at or (report and report.warnings))


def _unreported(node: Node) -> Node:
    """Leaves out the health agent's report, which no two nodes share."""
    return replace(node, annotations={key: node.annotations[key] for key in node.annotations if key != names.HEALTH})
