"""What the gate knows of each node."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

from gpuop.api.cluster_policy import PolicySpec
from gpuop.base import names
from gpuop.base.immutable import replace
from gpuop.base.names import Manifest
from gpuop.base.problems import Problem
from gpuop.controller.cluster_cache import ClusterCache
from gpuop.controller.desired.labels import NodeLabels
from gpuop.controller.desired.nodes import DesiredNodes
from gpuop.controller.desired.objects import ObjectRenderer
from gpuop.controller.desired.policy import PolicyState
from gpuop.kube.resources import CONFIG_MAPS, DAEMON_SETS
from gpuop.maintenance import hold
from gpuop.maintenance.budgets import DisruptionBudgets
from gpuop.maintenance.driver_upgrade.failure_log import FailureLog, settings_fingerprint
from gpuop.maintenance.driver_upgrade.state import NodeSnapshot
from gpuop.maintenance.driver_upgrade.transitions import successors
from gpuop.maintenance.mig_change import steps as mig_change
from gpuop.maintenance.mig_change.on_demand import is_switchable
from gpuop.maintenance.mig_change.state import MANAGER_LABEL, MigInputs
from gpuop.maintenance.repair.state import RepairInputs
from gpuop.maintenance.schedule import Schedule
from gpuop.maintenance.snapshot import MaintenanceSnapshot
from gpuop.observed.mig_record import mig_record
from gpuop.observed.node import Node
from gpuop.observed.operand_pod import Pod
from gpuop.observed.pool import DriverPool
from gpuop.observed.stage_record import StageRecord
from gpuop.observed.upgrade_record import DriverRevision
from gpuop.operands import driver
from gpuop.operands.desired_objects import ObjectKey
from gpuop.operands.openshift.driver_toolkit import release_of
from gpuop.reconcile.expected_pods import ExpectedPod, OperandDaemonSet, expected_pods_on
from gpuop.reconcile.mig_setup import MigSetup

_NO_POLICY = PolicySpec()
_RECORDS = {names.CHANGE, names.REPAIR, names.REPAIR_ORDER, names.MIG_CHANGE, names.MIG_COPY}
_NO_INCIDENT_CRD = Problem(
    "CrdMissing", f"The cluster lacks {names.INCIDENT_CRD}, so faulty GPUs are quarantined but not repaired.", "Run:"
).with_command("gpuop crds --apply")


class MaintenanceTracker:
    """Takes the snapshots from which steps are decided, and keeps the budgets and the failure log informed of them."""

    def __init__(
        self,
        cluster: ClusterCache,
        policy: PolicyState,
        nodes: DesiredNodes,
        objects: ObjectRenderer,
        labels: NodeLabels,
        before: "MaintenanceTracker | None",
    ) -> None:
        self._cluster, self._policy, self._nodes, self._objects, self._labels = cluster, policy, nodes, objects, labels
        self._spec = policy.spec or _NO_POLICY
        # These outlive a change of settings: they hold the turns of writes under way, and what deleted nodes left.
        self.budgets: DisruptionBudgets = before.budgets if before else DisruptionBudgets()
        self.failures: FailureLog = before.failures if before else FailureLog()
        self.demanded: dict[str, str] = before.demanded if before else {}
        """The MIG layout that Pending pods need from each of these nodes."""
        self._schedule, self._schedule_since = Schedule(), math.inf
        if policy.is_active:
            self.budgets.set_limits(self._spec)

    @property
    def schedule(self) -> Schedule:
        now = self._cluster.clock()
        if not self._schedule_since <= now < (self._schedule.changes_at or math.inf):
            self._schedule, self._schedule_since = Schedule.at(now, self._spec.maintenance), now
        return self._schedule

    def tell_the_time(self) -> None:
        self.budgets.set_time(self._cluster.clock(), self.schedule)

    def snapshot(self, name: str) -> NodeSnapshot | None:
        """Returns the node as an upgrade sees it, or None if no upgrade can concern it. This changes nothing."""
        node = self._cluster.nodes.items.get(name)
        return self._upgrade_snapshot(node) if node and self._policy.settings and _has_a_driver(node) else None

    def gate_snapshot(self, name: str) -> MaintenanceSnapshot | None:
        """Returns the node as the gate sees it, or None if no operation can concern it. This changes nothing."""
        node, is_active = self._cluster.nodes.items.get(name), self._policy.is_active
        if node is None or self._policy.blocker:
            return None
        is_watched = names.REPAIR in node.annotations or (self._policy.repair and names.HEALTH in node.annotations)
        if not (hold.is_concerned(node) or is_watched or (is_active and self._is_ours(node))):
            return None
        return MaintenanceSnapshot(
            self._upgrade_snapshot(node),
            self._spec.maintenance if is_active else None,
            self._labels.of(node)[1] if name in self._labels.deferred else {},
            self._objects.successors,
            lambda: self._expected_pods(node),
            self._repair_inputs(),
            self._mig_inputs(node) if is_active else None,
        )

    def mig_setup(self, node: Node) -> MigSetup | None:
        context = self._objects.context
        return MigSetup.of(context, node, self._cluster.config_maps.items) if context else None

    def has_a_mig_manager_to_stop(self) -> bool:
        """Whether some node's manager would apply an edited layout if it were restarted, and has yet to be stopped."""
        for node in self._cluster.nodes.items.values():
            if (record := mig_record(node)) and (setup := self.mig_setup(node)) and setup.has_an_edit_to_apply(record):
                runs = any(it.operand == "mig-manager" and not it.is_ending for it in self._cluster.pods_on(node.name))
                if runs or node.labels[MANAGER_LABEL] == "true":
                    return True
        return False

    def _mig_inputs(self, node: Node) -> MigInputs | None:
        may_switch = is_switchable(node, self._spec.mig.on_demand)
        demanded = self.demanded.get(node.name, "") if may_switch else ""
        if not (demanded or mig_change.is_concerned(node)):
            return None
        setup = self.mig_setup(node) if node.name in self._nodes.with_operands else MigSetup(node)
        return MigInputs(setup, self._spec.maintenance.evict, demanded, may_switch) if setup else None

    def _repair_inputs(self) -> RepairInputs:
        """Until the incidents have been read, nobody knows which attempts a GPU has had."""
        spec, incidents = self._spec, self._cluster.incidents
        if self._policy.repair:
            return RepairInputs(self._policy.repair, False, self._cluster.history, incidents.is_served, is_frozen=True)
        is_known = self._policy.is_active and (incidents.synced.is_set() or incidents.error or not spec.repair.enabled)
        has_own_plugin = spec.node_programs == "native" and spec.device_plugin.enabled
        return RepairInputs(
            spec.repair if is_known else None, has_own_plugin, self._cluster.history, incidents.is_served
        )

    def count_faults(self) -> None:
        """Tells the budgets of the nodes that have had a fault on a driver that the policy still asks for."""
        digests = {pool: target.digest for pool, target in self._objects.targets.items()}
        incidents = ((each.node, each.rollout) for each in self._cluster.history.of_rollouts.values())
        nodes = {node: it.owner for node, it in incidents if it and digests.get(it.pool) == it.digest}
        self.budgets.set_faulted(Counter(nodes.values()))

    def problems(self) -> Iterator[Problem]:
        yield from self.budgets.problems()
        incidents = self._cluster.incidents
        if self._spec.repair.enabled and incidents.synced.is_set() and not incidents.is_served:
            yield _NO_INCIDENT_CRD

    def track(self, name: str) -> MaintenanceSnapshot | None:
        """Records the node's present state in the budgets and the failure log, and returns its snapshot."""
        snapshot = self.gate_snapshot(name)
        if not self._policy.is_active:
            self.budgets.put_faults(name, snapshot.node if snapshot else None)
            return snapshot
        self.tell_the_time()
        if snapshot and self._is_ours(snapshot.node):
            self.budgets.put(snapshot.upgrade)
            has_gone = self.failures.put(snapshot.upgrade)
        else:
            self.budgets.remove(name)
            has_gone = self.failures.remove(name, is_deleted=name not in self._cluster.nodes.items)
        if has_gone:
            self._count_deleted_nodes()
        return snapshot

    def record(self, name: str) -> NodeSnapshot | None:
        """Tracks the node, and returns it as an upgrade sees it."""
        self.track(name)
        return self.snapshot(name)

    def read_failures(self) -> None:
        """Takes in the stored failures, and counts those that happened under the present settings."""
        stored = self._cluster.ours[CONFIG_MAPS.kind].items.get(names.UPGRADE_FAILURES, {})
        self.failures.settings_of = cache(self._settings_fingerprint)
        self.failures.load(stored.get("data", {}))
        self._count_deleted_nodes()

    def _count_deleted_nodes(self) -> None:
        deleted = self.failures.of_deleted_nodes()
        self.budgets.set_deleted(deleted, lambda owner: self._spec_of(owner).driver.upgrade_policy)

    def fallback_for(self, node: Node) -> DriverRevision | None:
        """Returns the old driver for a node that is about to get its first, if the rollout is not that far."""
        if not (pool := self._first_pool_of(node)) or not (old := self._older_driver(pool)):
            return None
        if pool.owner not in self.budgets.halted_owners and not self.budgets.holds_back(pool.owner, node.labels):
            return None
        return old if names.DRIVER_POOL in self._labels.of(node)[0].labels else None

    def stage_changes_on_joining(self, node: Node) -> dict[str, str]:
        """Returns the annotation with which a node that joins on the new driver can go back with the others."""
        pool = self._first_pool_of(node)
        if not (pool and self._spec_of(pool.owner).driver.upgrade_policy.stages and (old := self._older_driver(pool))):
            return {}
        if not self.budgets.has_waiting_nodes(pool.owner):
            return {}
        return {names.STAGE: StageRecord(self._digest_of(pool.name) or "", earlier=(old.digest,)).annotation()}

    @property
    def has_older_drivers(self) -> bool:
        """Whether the driver that a new node gets may depend on how far a rollout is."""
        return any(self._older_driver(each.driver) for each in self._nodes.pools.placements if each.driver)

    def _first_pool_of(self, node: Node) -> DriverPool | None:
        return None if names.DRIVER_POOL in node.labels else self._nodes.driver_pool_of(node.name)

    def _older_driver(self, pool: DriverPool) -> DriverRevision | None:
        """Returns the driver that the pool's failed nodes came from, or else that most of its outdated nodes run."""
        name, drivers = pool.name, self._cluster.running_drivers
        origins = list(self.failures.origins(name))
        if not (origins or drivers) or not (digest := self._digest_of(name)):
            return None
        running = (
            each
            for each, _ in drivers.most_common()
            if each.pool in (name, DriverRevision(name, each.digest).last_good_pool)
        )
        older = (each for each in chain(origins, running) if each.digest != digest)
        return next(older, None)

    def _digest_of(self, pool: str) -> str | None:
        """Returns the digest of the driver that the pool's live DaemonSet starts."""
        live = self._cluster.ours[DAEMON_SETS.kind].items.get(driver.daemonset_name(pool))
        return live["spec"]["template"]["metadata"].get("annotations", {}).get(names.DRIVER_DIGEST) if live else None

    def driver_daemonset(self, name: str) -> Manifest | None:
        """Returns the desired DaemonSet of the driver pool that the node should be in."""
        pool, objects = self._nodes.driver_pool_of(name), self._objects.desired.objects
        return objects.get(ObjectKey(DAEMON_SETS.kind, driver.daemonset_name(pool.name))) if pool else None

    def _is_ours(self, node: Node) -> bool:
        return (
            node.labels.get(names.GPU_PRESENT) == "true"
            or _has_a_driver(node)
            or not _RECORDS.isdisjoint(node.annotations)
            or node.name in self._labels.deferred
            or self.fallback_for(node) is not None
        )

    def _spec_of(self, owner: str) -> PolicySpec:
        drivers = self._policy.drivers
        return (drivers[owner].policy if owner in drivers else None) or self._spec

    def _settings_fingerprint(self, owner: str) -> str:
        is_known = self._policy.settings and (not owner or owner in self._policy.drivers)
        return settings_fingerprint(self._spec_of(owner), self._cluster.config_maps.items) if is_known else ""

    def _upgrade_snapshot(self, node: Node) -> NodeSnapshot:
        pool, fallback = self._nodes.driver_pool_of(node.name), self.fallback_for(node)
        owner = pool.owner if pool else node.labels.get(names.DRIVER_OWNER, "")
        # A node that is about to lose its driver, or to get its first, has nothing to upgrade.
        is_leaving = node.name in self._labels.deferred and names.DRIVER_POOL in self._labels.of(node)[1]
        has_target = pool and (fallback or _has_a_driver(node)) and not is_leaving
        target = self._objects.targets.get(pool.name) if pool and has_target else None
        policy, pods = self._spec_of(owner).driver.upgrade_policy, self._cluster.pods_on(node.name)
        current = node.labels.get(names.DRIVER_POOL, "")
        snapshot = NodeSnapshot(
            node,
            policy,
            target,
            pods,
            self._cluster.clock(),
            owner,
            fallback=fallback,
            schedule=self.schedule,
            awaits_its_target=bool(has_target and current and not target),
            pool_digest=self._digest_of(current) if target and current != target.pool else None,
            has_other_release=pool is not None and self._has_other_release(current, pool),
        )
        has_fewer_gpus = (record := snapshot.current_stage_record) and node.gpus < record.gpus
        if not (names.UPGRADE in node.annotations or snapshot.is_outdated or has_fewer_gpus):
            return snapshot
        return replace(
            snapshot,
            obstacle=self._objects.successors.obstacle(node, successors(snapshot)),
            sharing=self._sharing_fingerprint(node),
            expects_plugin=self._expects_a_plugin(node),
            has_other_kernel=pool is not None and self._has_other_kernel(snapshot.pool, pool),
        )

    def _sharing_fingerprint(self, node: Node) -> str:
        plugin = self._spec.device_plugin
        config = self._cluster.config_maps.items.get(plugin.config.name)
        labels = map(node.labels.get, (names.PLUGIN_CONFIG, names.MIG_CONFIG))
        is_deployed = plugin.enabled and names.is_deployed(node.labels.get(names.DEPLOY + "device-plugin"))
        facts = is_deployed, config and config.digest, plugin.config.default, self._spec.mig.strategy, *labels
        # An edit changes the number of devices under the same name. Other nodes keep the fingerprint that they store.
        verified = record.verified if (record := mig_record(node)) else None
        return names.fingerprint(repr((*facts, *(verified or ()))), 8)

    def _has_other_release(self, current: str, wanted: DriverPool) -> bool:
        live = self._cluster.ours[DAEMON_SETS.kind].items.get(driver.daemonset_name(current)) if wanted.rhcos else None
        return live is not None and release_of(live) not in ("", wanted.rhcos)

    def _has_other_kernel(self, current: str, wanted: DriverPool) -> bool:
        """A precompiled driver's image has its kernel in its tag."""
        live = self._cluster.ours[DAEMON_SETS.kind].items
        old, new = (live.get(driver.daemonset_name(each)) for each in (current, wanted.name))
        if (
            not (old and new and wanted.kernel)
            or old["spec"]["template"]["metadata"]["labels"].get(names.PRECOMPILED) != "true"
        ):
            return False
        before, after = (each["spec"]["template"]["spec"]["containers"][0]["image"] for each in (old, new))
        return f"-{wanted.kernel}-" in after and f"-{wanted.kernel}-" not in before

    def _expects_a_plugin(self, node: Node) -> bool:
        plugins = [each for each in self._objects.daemonsets if each.role == "device-plugin"]
        return bool(self._expected_among(plugins, node, ()))

    def _expected_pods(self, node: Node) -> list[ExpectedPod]:
        return self._expected_among(self._objects.daemonsets, node, self._cluster.pods_on(node.name))

    def _expected_among(
        self, daemonsets: Sequence[OperandDaemonSet], node: Node, pods: Sequence[Pod]
    ) -> list[ExpectedPod]:
        """These go by the labels as they are, since a change that is still deferred has started no pod."""
        if node.name not in self._nodes.with_operands:
            return []
        return list(expected_pods_on(node, self._labels.of(node)[0], daemonsets, pods))


def _has_a_driver(node: Node) -> bool:
    return names.DRIVER_POOL in node.labels or names.UPGRADE in node.annotations
