"""What the cluster should look like, kept up to date from the view at a cost that follows the change."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from gpuop.controller.settings import Settings
from gpuop.controller.view import Changed, View
from gpuop.decide.fleet import Pools, Tally
from gpuop.decide.health import Workload, assess, is_open_for_work, workloads_of
from gpuop.decide.node_plan import NodePlan, plan_node
from gpuop.decide.policies import active_policy
from gpuop.decide.settled import settled_by
from gpuop.kube.resources import ADMISSION_POLICIES, DAEMON_SETS, SERVICE_MONITORS
from gpuop.model.names import Manifest
from gpuop.model.nodes import Node
from gpuop.model.policy import InvalidPolicy, PolicySpec, parse_spec
from gpuop.operands.site import Site
from gpuop.operands.stack import ObjectKey, Stack, build_stack


@dataclass(frozen=True)
class Revision:
    """One generation of the policy in force."""

    name: str
    uid: str
    generation: int

    @classmethod
    def of(cls, policy: Manifest | None) -> "Revision | None":
        if policy is None or "deletionTimestamp" in policy["metadata"]:
            return None
        return cls(*(policy["metadata"][key] for key in ("name", "uid", "generation")))


@dataclass
class Work:
    """What a refresh found that may need a write."""

    nodes: list[str]
    objects: list[ObjectKey]


class Picture:
    def __init__(self, view: View, settings: Settings) -> None:
        self._view, self._settings = view, settings
        self.revision: Revision | None = None
        self.spec: PolicySpec | None = None
        """None without a valid policy. Nothing but status is written then."""
        self.mistakes: list[str] = []
        self.stack = Stack()
        self.workloads: list[Workload] = []
        self.pools = Pools()
        self.tally = Tally()
        self._site: Site | None = None
        self._plans: dict[str, NodePlan] = {}

    def plan_for(self, node: Node) -> NodePlan:
        if self.spec is None:
            return NodePlan()
        plan = plan_node(self.spec, node, datetime.now(UTC), self._settings.gpu_grace)
        if self._is_starting(node.name) and plan.placement and is_open_for_work(node, self._view.pods_on(node.name)):
            return replace(plan, lifted_taint=self.spec.startup_taint)
        return plan

    def _is_starting(self, name: str) -> bool:
        node = self._view.nodes.items.get(name)
        return bool(node and self.spec and any(taint.key == self.spec.startup_taint for taint in node.taints))

    def refresh(self, changed: Changed) -> Work:
        policy = active_policy(self._view.policies.items.values())
        if Revision.of(policy) != self.revision:
            self._adopt(policy)
            changed.nodes.update(self._view.nodes.items)
        if policy is None or self.spec is None:
            return Work([], [])

        pools_before = self.pools.in_use
        changed.nodes.update(filter(self._is_starting, changed.pods_on))
        nodes = [name for name in sorted(changed.nodes) if self._replan(name)]
        objects = list(changed.objects)
        if self._rebuild(self.spec, policy, changed.config_maps) or self.pools.in_use != pools_before:
            # In the stack's order, which puts an account before the DaemonSet that runs as it.
            objects = list(dict.fromkeys((*self.stack.objects, *self._view.live_keys())))
        workloads = self.workloads if objects == [] else workloads_of(self.stack)
        stale = changed.nodes | changed.pods_on if workloads == self.workloads else set(self._plans)
        self.workloads = workloads
        for name in stale:
            self._reassess(name)
        return Work(nodes, objects)

    def _adopt(self, policy: Manifest | None) -> None:
        self.revision, self.spec, self.mistakes = Revision.of(policy), None, []
        self.stack, self.workloads, self.pools, self.tally = Stack(), [], Pools(), Tally()
        self._site, self._plans = None, {}
        try:
            self.spec = parse_spec(policy.get("spec")) if policy else None
        except InvalidPolicy as error:
            self.mistakes = error.messages

    def _replan(self, name: str) -> bool:
        """Whether the node needs a write, now or at a set time."""
        node = self._view.nodes.items.get(name)
        plan = self.plan_for(node) if node else NodePlan()
        if node:
            self.pools.put(node, plan)
        else:
            self.pools.remove(name)
        if plan.placement:
            self._plans[name] = plan
        else:
            self._plans.pop(name, None)
            self.tally.remove(name)
        return bool(plan.needs_write or plan.revisit_at)

    def _rebuild(self, spec: PolicySpec, policy: Manifest, config_maps_changed: bool) -> bool:
        view, before = self._view, self._site
        site = Site(
            spec=spec,
            namespace=self._settings.namespace,
            placements=self.pools.placements,
            config_maps=before.config_maps if before else {},
            environment=self._settings.environment,
            has_service_monitors=view.ours[SERVICE_MONITORS.kind].is_served,
            has_admission_policies=view.ours[ADMISSION_POLICIES.kind].is_served,
            settled=settled_by(view.ours[DAEMON_SETS.kind].items.values()),
        )
        if config_maps_changed or before is None:
            site = replace(site, config_maps=dict(view.config_maps.items))
        if site == before:
            return False
        self._site, self.stack = site, build_stack(site, policy)
        return True

    def _reassess(self, name: str) -> None:
        if plan := self._plans.get(name):
            node = self._view.nodes.items[name]
            self.tally.put(name, assess(node, plan, self.workloads, self._view.pods_on(name)))
