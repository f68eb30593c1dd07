"""The objects that the operands need, rendered again only when one of their inputs changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpuop.base import names
from gpuop.base.problems import Problem
from gpuop.controller.cluster_cache import ChangedKeys, ClusterCache
from gpuop.controller.desired.held_updates import HeldUpdates
from gpuop.controller.desired.nodes import DesiredNodes
from gpuop.kube.resources import ADMISSION_POLICIES, DAEMON_SETS, DEVICE_CLASSES, SERVICE_MONITORS
from gpuop.maintenance.driver_upgrade.state import Target
from gpuop.maintenance.driver_upgrade.targets import targets_of
from gpuop.maintenance.protection.daemonsets import is_protected, is_written, place_label, protected_objects
from gpuop.maintenance.protection.labels import LabelRules
from gpuop.maintenance.protection.leftovers import needed_by
from gpuop.maintenance.successors import Successor, Successors
from gpuop.observed.config_map import ConfigMap
from gpuop.observed.permit import permit_of
from gpuop.operands import mig_manager
from gpuop.operands.context import RenderContext
from gpuop.operands.desired_objects import DesiredObjects, ObjectKey, build_objects
from gpuop.reconcile.active_policy import ActiveSettings
from gpuop.reconcile.expected_pods import OperandDaemonSet, operand_daemonsets
from gpuop.reconcile.node_configs import GENERATED


@dataclass
class ObjectChanges:
    """What an update of the desired objects means for the writers and for the nodes."""

    writes: list[ObjectKey]
    reassess: set[str] = field(default_factory=set)
    """The nodes whose readiness may have changed."""
    retrack: set[str] = field(default_factory=set)
    """The nodes whose next step may have changed."""
    has_new_successors: bool = False


class ObjectRenderer:
    """Keeps the desired objects under one revision of the settings."""

    def __init__(
        self, cluster: ClusterCache, nodes: DesiredNodes, namespace: str, environment: Mapping[str, str]
    ) -> None:
        self._cluster, self._nodes, self._namespace, self._environment = cluster, nodes, namespace, environment
        self.context: RenderContext | None = None
        self.desired = DesiredObjects()
        """What the object writer writes."""
        self._asked = self._protected = self.desired
        """The objects as `gpuop render` shows them, and then with protection. `desired` adds the held updates."""
        self.daemonsets: list[OperandDaemonSet] = []
        """As the policy asks for them, which says where pods belong."""
        self.label_rules, self.successors = LabelRules(), Successors()
        self._refusals: dict[str, Problem] = {}
        self._has_new_refusals = False
        self._still_needed: set[object] = set()
        """The live DaemonSets of protected operands, and what their pods need. Those objects may not be deleted yet."""
        self._held = HeldUpdates(cluster, nodes)
        self.targets: dict[str, Target] = {}
        """The driver of each pool whose DaemonSet has been written."""
        self._owner = cluster.namespace_owner
        self._unannounced_inputs: object = None
        """The last values of the inputs whose changes the cache does not list."""

    def update(self, settings: ActiveSettings | None, changed: ChangedKeys, check_all: bool) -> ObjectChanges:
        """Brings everything here up to date. `check_all` has the writer look at every object in any case."""
        everywhere, stale = self._nodes.with_operands.keys(), changed.nodes | changed.pods_on
        configs, daemonsets, targets, rules = self._shared_configs(), self.daemonsets, self.targets, self.label_rules
        successors, was_needed = self.successors, self._still_needed
        result = ObjectChanges(list(changed.objects))
        if settings:
            result.reassess |= {*self._nodes_of_mig_configs(settings, changed).values()}
            check_all |= self._render(settings, changed)
        if self._shared_configs() != configs:
            result.reassess |= everywhere
        self._held.update(stale | result.reassess, self.context)
        withheld, self.desired = self.desired.withheld, self._held.applied_to(self._protected)
        check_all |= self.desired.withheld != withheld
        if check_all or result.writes:
            self._summarise_daemonsets()
        if check_all or self._still_needed != was_needed:
            # The desired objects come first, in an order that puts an account before the DaemonSet that runs as it.
            result.writes = list(dict.fromkeys((*self.desired.objects, *self._cluster.live_keys())))
        if self.daemonsets != daemonsets or self.label_rules != rules:
            result.reassess |= everywhere
        if self.targets != targets or self._has_new_refusals:
            result.retrack |= everywhere
        result.has_new_successors, self._has_new_refusals = self.successors != successors, False
        if result.has_new_successors:
            result.retrack |= self._nodes_with_a_new_template(successors)
        return result

    def goes_by_kind(self, node: str) -> bool:
        """Whether the node's labels follow from its kind alone, and so may be shared with alike nodes."""
        return not (self.label_rules.read_name_or_pods or self._nodes.reads_pods_of(node))

    def set_refusal(self, daemonset: str, problem: Problem | None) -> None:
        """Records why the API server would refuse the DaemonSet's pods, or that it no longer would."""
        if self._refusals.get(daemonset) != problem:
            self._refusals = {name: each for name, each in {**self._refusals, daemonset: problem}.items() if each}
            self._has_new_refusals = True
            self._summarise_successors()
            self._cluster.wake.set()

    def _render(self, settings: ActiveSettings, changed: ChangedKeys) -> bool:
        """Renders the objects again if an input has changed. Returns True if it did."""
        cluster, before, placements = self._cluster, self.context, self._nodes.pools.placements
        monitors, admission = (cluster.ours[each.kind].is_served for each in (SERVICE_MONITORS, ADMISSION_POLICIES))
        has_dra_api = cluster.ours[DEVICE_CLASSES.kind].is_served or not settings.dra
        inputs = placements, monitors, admission, has_dra_api, dict(cluster.running_versions), cluster.namespace_owner
        config_maps_changed = bool(changed.config_maps - self._nodes_of_mig_configs(settings, changed).keys())
        if before and inputs == self._unannounced_inputs and not (config_maps_changed or changed.objects):
            return False
        self._unannounced_inputs = inputs
        context = settings.render_context(
            namespace=self._namespace,
            placements=placements,
            config_maps=before.config_maps if before and not config_maps_changed else dict(cluster.config_maps.items),
            environment=self._environment,
            has_service_monitors=monitors,
            has_admission_policies=admission,
            daemonsets=cluster.ours[DAEMON_SETS.kind].items.values(),
            running_versions=cluster.running_versions,
            has_dra_api=has_dra_api,
        )
        if context == before and self._owner == cluster.namespace_owner:
            return False
        self.context, self._owner = context, cluster.namespace_owner
        self._asked = build_objects(context, settings.policy)
        self._protected = protected_objects(self._asked, settings.policy, self._owner, admission, _upgraded(context))
        return True

    def _nodes_of_mig_configs(self, settings: ActiveSettings, changed: ChangedKeys) -> dict[str, str]:
        """Maps each changed `<node>-mig-config` ConfigMap to its node, so that only that node is checked again."""
        generated = changed.config_maps - {mig_manager.own_layouts(settings.spec)}
        nodes = {name: name.removesuffix(GENERATED) for name in generated}
        return {name: node for name, node in nodes.items() if node != name and node in self._nodes.with_operands}

    def _shared_configs(self) -> list[ConfigMap | None]:
        """Returns the ConfigMaps that every node's labels are checked against."""
        if (context := self.context) is None:
            return []
        named = context.spec.device_plugin.config.name, mig_manager.own_layouts(context.spec)
        return [context.config_maps.get(name) for name in named]

    def _nodes_with_a_new_template(self, before: Successors) -> set[str]:
        """Returns the nodes that have a pod of a DaemonSet which the gate rolls, and which has just changed."""
        rolled = {
            name for name, it in self.successors.by_name.items() if it.template and it != before.by_name.get(name)
        }
        return {pod.node for pod in self._cluster.pods.items.values() if pod.daemonset in rolled} if rolled else set()

    def _summarise_daemonsets(self) -> None:
        live = self._cluster.ours[DAEMON_SETS.kind].items
        asked = operand_daemonsets(replace(self._asked, withheld=self.desired.withheld))
        self.daemonsets = [self._with_template(each) for each in asked]
        self.targets = targets_of(self.desired, live)
        labels = {name: label for name, each in live.items() if (label := place_label(each))}
        unprotected = {name: label for name, label in labels.items() if not is_protected(live[name])}
        # Until a DaemonSet has been updated, a new node gets the driver that it still makes.
        drivers = (each for each in self.daemonsets if each.operand == "driver")
        permits = {
            each.pool: permit_of(live.get(each.name) or self.desired.objects[ObjectKey(DAEMON_SETS.kind, each.name)])
            for each in drivers
        }
        # Equal rules stay the same object, because the results that alike nodes share are dropped for another.
        if (rules := LabelRules(self.daemonsets, unprotected, permits)) != self.label_rules:
            self.label_rules = rules
        self._still_needed = {(name, *needed_by(live[name])) for name in labels}
        self._summarise_successors()

    def _with_template(self, daemonset: OperandDaemonSet) -> OperandDaemonSet:
        """A driver is judged by its digest instead."""
        written = self.desired.objects[ObjectKey(DAEMON_SETS.kind, daemonset.name)]
        if daemonset.driver_digest or not place_label(written):
            return daemonset
        return replace(daemonset, template=written["spec"]["template"]["metadata"]["annotations"][names.TEMPLATE])

    def _summarise_successors(self) -> None:
        by_name = {}
        for each in self.daemonsets:
            key = ObjectKey(DAEMON_SETS.kind, each.name)
            wanted, live = self.desired.objects[key], self._cluster.live(key)
            is_current = live is not None and is_written(live, wanted)
            by_name[each.name] = Successor.of(each, wanted, is_current, self._refusals.get(each.name))
        if by_name != self.successors.by_name:
            self.successors = Successors(by_name)


def _upgraded(context: RenderContext) -> set[str]:
    """Returns the driver pools that have autoUpgrade on."""
    pools = {each.driver for each in context.placements if each.driver}
    return {pool.name for pool in pools if context.spec_of(pool.owner).driver.upgrade_policy.auto_upgrade}
