"""Keeps the Python names of release ad8b9de importable, with their arguments and members.

`RELEASED` is the only record of what has moved or been renamed since. An import hook serves the old paths from it, so
there are no stub files. gpuop's own code never uses an old name.

Each row maps a released module to today's module and to what has changed inside it:

| Key | Value |
|---|---|
| `Name` | Today's name, or `module:Name` if it is now in another module |
| `Class.member` | Today's attribute, which may be a dotted path. With `()` after the key, the path leads to a method |
| `Class.*` | Nothing. The key says that a class in another module takes the released arguments too |
| `argument=` | Today's name of that argument, in every function and method of the module |
"""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from types import ModuleType
from typing import Any

Renames = Mapping[str, str]

_MEMBERS_OF_VIEW = (
    *("wake", "policies", "drivers", "running_versions", "foreign_drivers", "nodes", "namespace", "config_maps"),
    *("ours", "is_synced", "run()", "synced()", "take_changes()", "live()", "live_keys()", "nvidias_daemonsets()"),
    *("unsupported()", "pods_on()", "problems()", "history", "incidents"),
    *("dra", "policy", "gpu_cluster"),
    # These are newer, but a desired state needs them of whatever an old program gives it as its view.
    *("clock", "pods", "running_drivers", "namespace_owner", "installed_elsewhere()", "openshift"),
)


def _former_view(name: str) -> Renames:
    """Returns the entries of a class that was a subclass of `View`, and now holds one as `cluster`."""
    return {f"{name}.{member}": f"cluster.{member.removesuffix('()')}" for member in _MEMBERS_OF_VIEW}


RELEASED: dict[str, tuple[str, Renames]] = {
    "controller.contests": (
        "controller.write_backoff",
        {"Contests": "WriteConflictBackoff", "NodeContests": "NodeWriteBackoff"},
    ),
    "controller.freshness": ("controller.freshness", {"picture=": "desired_state"}),
    "controller.metrics": ("controller.metrics", {"view=": "cluster", "picture=": "desired_state"}),
    "controller.node_writer": ("controller.node_writer", {"view=": "cluster", "picture=": "desired_state"}),
    "controller.object_writer": ("controller.object_writer", {"view=": "cluster", "picture=": "desired_state"}),
    "controller.operator": ("controller.operator", {"view=": "cluster"}),
    "controller.picture": (
        "controller.desired.state",
        {
            "Work": "PendingWork",
            "Picture": "DesiredState",
            "Revision": "controller.desired.policy:Revision",
            "Picture.revision": "policy.revision",
            "Picture.standstill": "policy.blocker",
            "Picture.spec": "policy.spec",
            "Picture.mistakes": "policy.mistakes",
            "Picture.drivers": "policy.drivers",
            "Picture.driver_revisions": "policy.driver_revisions",
            "Picture.stack": "objects.desired",
            "Picture.site": "objects.context",
            "Picture.workloads": "objects.daemonsets",
            "Picture.targets": "objects.targets",
            "Picture.pools": "nodes.pools",
            "Picture.plans": "nodes.with_operands",
            "Picture.unwritten_nodes": "labels.unwritten",
            "Picture.plan_for()": "nodes.of",
            "Picture.tally": "readiness.totals",
            "Picture.driver_tallies": "readiness.by_driver",
            "Picture.rollouts": "maintenance.budgets",
            "Picture.observe()": "maintenance.record",
            "Picture.driver_daemonset()": "maintenance.driver_daemonset",
            "view=": "cluster",
        },
    ),
    "controller.settings": ("controller.settings", {"Settings": "OperatorSettings"}),
    "controller.status_writer": ("controller.status_writer", {"view=": "cluster", "picture=": "desired_state"}),
    "controller.tenants": ("controller.workload_pods", {"Tenants": "WorkloadPodLister"}),
    "controller.upgrader": (
        "controller.maintenance.executor",
        {
            "Upgrader": "MaintenanceExecutor",
            "Upgrader.contests": "backoff",
            "view=": "cluster",
            "picture=": "desired_state",
        },
    ),
    "controller.view": ("controller.cluster_cache", {"Changed": "ChangedKeys", "View": "ClusterCache"}),
    "decide.changes.evictions": (
        "commands.plan.diff.evictions",
        {
            "Resident": "AffectedPod",
            "Drains": "DrainForecast",
            "Resident.tenant": "workload_pod",
            "tenant=": "workload_pod",
            "residents=": "affected_pods",
        },
    ),
    "decide.changes.fields": ("commands.plan.diff.fields", {}),
    "decide.changes.given": ("commands.plan.diff.input_changes", {}),
    "decide.changes.nodes": ("commands.plan.diff.nodes", {}),
    "decide.changes.plan": ("commands.plan.diff.plan", {"Remark": "PlanProblem"}),
    "decide.changes.pods": (
        "commands.plan.diff.pods",
        {"PodFates": "PodForecast", "rollout=": "forecast", "site=": "context"},
    ),
    "decide.changes.remarks": ("commands.plan.diff.plan_problems", {"blind_spots": "unseen_kinds"}),
    "decide.changes.rollout": (
        "commands.plan.diff.upgrade_forecast",
        {"Rollout": "UpgradeForecast", "play": "forecast_upgrade", "tenants=": "workload_pods"},
    ),
    "decide.config_choice": ("gpu.config_choice", {}),
    "decide.deploy_labels": ("reconcile.deploy_labels", {}),
    "decide.diagnosis.chain": ("commands.doctor.rules.chain", {"scene=": "context", "patient=": "subject"}),
    "decide.diagnosis.driver_logs": ("commands.doctor.rules.driver_logs", {}),
    "decide.diagnosis.evidence": (
        "commands.doctor.rules.evidence",
        {
            "HOLDUP_FIELDS": "STUCK_POD_FIELDS",
            "Holdup": "StuckPod",
            "HoldupOf": "StuckPodOf",
            "TenantsOn": "WorkloadPodsOn",
            "BudgetsIn": "PdbsIn",
            "Event.clue": "evidence_line",
            "LogOf.clue": "evidence_line",
        },
    ),
    "decide.diagnosis.findings": ("commands.doctor.rules.findings", {"Clue": "EvidenceLine"}),
    "decide.diagnosis.gpus": ("commands.doctor.rules.gpus", {"scene=": "context", "patient=": "subject"}),
    "decide.diagnosis.installation": (
        "commands.doctor.rules.installation",
        {"Pulse": "OperatorLiveness", "pulse=": "liveness"},
    ),
    "decide.diagnosis.labels": ("commands.doctor.rules.labels", {"scene=": "context", "patient=": "subject"}),
    "decide.diagnosis.operand_pods": (
        "commands.doctor.rules.operand_pods",
        {"holdup_of": "stuck_pod_of", "workload=": "daemonset", "scene=": "context", "slot=": "expected_pod"},
    ),
    "decide.diagnosis.plugin_logs": ("commands.doctor.rules.plugin_logs", {}),
    "decide.diagnosis.scene": (
        "commands.doctor.rules.context",
        {
            "Scene": "DiagnosisContext",
            "Patient": "NodeUnderDiagnosis",
            "Patient.plan": "desired_node",
            "Patient.slots": "expected_pods",
            "Patient.stock": "gpu_capacity",
            "Patient.slot": "expected_pod",
            "plan=": "desired_node",
            "slots=": "expected_pods",
            "stock=": "gpu_capacity",
        },
    ),
    "decide.diagnosis.upgrades": ("commands.doctor.rules.upgrades", {"scene=": "context", "patient=": "subject"}),
    "decide.diagnosis.user_pods": (
        "commands.doctor.rules.user_pods",
        {"Market": "ClusterCapacity", "stocks=": "gpu_capacities", "market=": "capacity", "scene=": "context"},
    ),
    "decide.discovery": (
        "gpu.nfd_labels",
        {"Findings": "DetectedLabels", "machine_findings": "detect_machine", "gpu_findings": "detect_gpus"},
    ),
    "decide.drift": ("reconcile.drift", {"stack=": "desired"}),
    "decide.faults": ("gpu.faults", {"Ledger": "GpuFaultState", "ledger=": "fault_state"}),
    "decide.fleet": (
        "reconcile.totals",
        {"T": "base.immutable:T", "Pools": "PoolTotals", "Tally": "ReadinessTotals", "plan=": "desired_node"},
    ),
    "decide.foreign": ("reconcile.nvidia_operator", {"plan=": "desired_node"}),
    "decide.gpu_labels": ("gpu.gfd_labels", {}),
    "decide.gpu_stock": (
        "observed.gpu_capacity",
        {
            "TAKER_FIELDS": "GPU_REQUEST_FIELDS",
            "STOCKED_NODE_FIELDS": "CAPACITY_NODE_FIELDS",
            "Stock": "GpuCapacity",
            "stock": "gpus_by_kind",
        },
    ),
    "decide.health": (
        "reconcile.node_readiness",
        {
            "Workload": "reconcile.expected_pods:OperandDaemonSet",
            "Workload.*": "",
            "workloads_of": "reconcile.expected_pods:operand_daemonsets",
            "Slot": "reconcile.expected_pods:ExpectedPod",
            "slots_on": "reconcile.expected_pods:expected_pods_on",
            **{name: f"reconcile.expected_pods:{name}" for name in ("nvidia_driver_of", "untolerated", "is_tolerated")},
            **{name: f"reconcile.pod_faults:{name}" for name in ("problem_in", "rollout_problem")},
            "Slot.workload": "daemonset",
            "daemonset=": "manifest",
            "stack=": "desired_objects",
            "workload=": "daemonset",
            "plan=": "desired_node",
            "workloads=": "daemonsets",
            "slot=": "expected_pod",
        },
    ),
    "decide.image_list": ("commands.render.image_list", {"outlook=": "render_inputs", "settled=": "pinned"}),
    "decide.imex": ("gpu.imex", {}),
    "decide.leftovers": ("commands.install.uninstall_patches", {}),
    "decide.moves": ("reconcile.pool_moves", {"plan=": "desired_node", "stack=": "desired"}),
    "decide.node_configs": (
        "reconcile.node_configs",
        {"site=": "context", "plan=": "desired_node", "stack=": "desired"},
    ),
    "decide.node_plan": ("reconcile.desired_node", {"NodePlan": "DesiredNode", "plan_node": "desired_node_of"}),
    "decide.offers": ("gpu.resources", {"plan_offers": "compute_offers"}),
    "decide.owners": ("reconcile.driver_owner", {}),
    "decide.placement": ("reconcile.placement", {}),
    "decide.planned_nodes": (
        "commands.render.synthetic_nodes",
        {"PlannedSystem": "SyntheticSystem", "planned_nodes": "synthetic_nodes"},
    ),
    "decide.planner": (
        "reconcile.desired_node_cache",
        {"Planner": "DesiredNodeCache", "Planner.plan": "get", "plan=": "compute"},
    ),
    "decide.pod_requests": ("observed.pod_requests", {}),
    "decide.policies": ("reconcile.active_policy", {}),
    "decide.preferred": ("gpu.preferred_allocation", {}),
    "decide.preview": (
        "commands.render.render",
        {
            "Outlook": "RenderInputs",
            "Outlook.site": "context",
            "Outlook.plans": "desired_nodes",
            "site=": "context",
            "plans=": "desired_nodes",
        },
    ),
    "decide.scrubbing": ("base.known_secrets", {}),
    "decide.settled": ("reconcile.pinned", {"settled_by": "pinned_by"}),
    "decide.status": (
        "reconcile.policy_status",
        {
            "Stamp": "StatusBuilder",
            "standstill_status": "blocked_status",
            "without_echoes": "without_repeated_warnings",
            "Event": "StatusEvent",
            "stamp=": "builder",
            "tally=": "totals",
            "workloads=": "daemonsets",
        },
    ),
    "decide.takeover": ("commands.install.adopt_patches", {}),
    "decide.unsupported": ("reconcile.unsupported", {}),
    "decide.upgrade.eviction": ("maintenance.drain", {"tenants=": "workload_pods"}),
    "decide.upgrade.install": (
        "maintenance.driver_upgrade.install",
        {"now=": "snapshot", "turn=": "grant", "tenants=": "workload_pods"},
    ),
    "decide.upgrade.rollouts": (
        "maintenance.budgets",
        {
            "Rollouts": "DisruptionBudgets",
            "Rollouts.turn_of": "grant_of",
            "Rollouts.newly_called": "newly_granted",
            "now=": "snapshot",
        },
    ),
    "decide.upgrade.roster": (
        "maintenance.budget",
        {
            "Stage": "EntryState",
            "Standing": "NodeEntry",
            "Turns": "Grants",
            "Roster": "DisruptionBudget",
            "Standing.stage": "state",
            "Roster.turns": "grants",
            "stage=": "state",
            "now=": "snapshot",
        },
    ),
    "decide.upgrade.snapshot": (
        "maintenance.driver_upgrade.state",
        {
            "Snapshot": "NodeSnapshot",
            "Turn": "maintenance.step:Grant",
            "Write": "maintenance.step:NodeWrite",
            "Step": "maintenance.step:Step",
            "Step.needs_tenants": "needs_workload_pods",
            "needs_tenants=": "needs_workload_pods",
        },
    ),
    "decide.upgrade.steps": (
        "maintenance.driver_upgrade.steps",
        {"Tenants": "WorkloadPods", "now=": "snapshot", "turn=": "grant", "tenants=": "workload_pods"},
    ),
    "decide.upgrade.targets": ("maintenance.driver_upgrade.targets", {"stack=": "desired", "now=": "snapshot"}),
    "decide.upgrade.writes": ("maintenance.driver_upgrade.transitions", {"now=": "snapshot"}),
    "decide.vgpu_guest": ("gpu.vgpu_guest", {}),
    "insight.archive": ("commands.must_gather.archive", {}),
    "insight.doctor": ("commands.doctor.run", {"reading=": "snapshot"}),
    "insight.doctor_report": ("commands.doctor.report", {}),
    "insight.doctor_view": (
        "commands.doctor.cache",
        {
            "DoctorView": "DoctorCache",
            "DoctorView.stocks": "gpu_capacities",
            "DoctorView.presumed_pods": "summary.presumed_pods",
            **_former_view("DoctorView"),
        },
    ),
    "insight.gathering": ("commands.must_gather.collect", {"Gathering": "MustGather"}),
    "insight.glance": (
        "commands.cluster.listed_cache",
        {
            "Glance": "ListedCache",
            "QuickGlance": "SummaryCache",
            "Glance.stocks": "gpu_capacities",
            **_former_view("Glance"),
        },
    ),
    "insight.inquiry": ("commands.doctor.evidence_reader", {"Inquiry": "EvidenceReader", "Inquiry.settle": "evaluate"}),
    "insight.overlay": ("commands.plan.overlay", {"reading=": "snapshot"}),
    "insight.patients": (
        "commands.doctor.node_inputs",
        {
            "Ward": "NodeInputs",
            "Ward.patient": "for_node",
            "Ward.testimony": "reported_by_operator",
            "reading=": "snapshot",
        },
    ),
    "insight.planning": ("commands.plan.run", {"Planning": "Planner", "reading=": "snapshot"}),
    "insight.pod_table": ("commands.cluster.pod_table", {}),
    "insight.pulse": (
        "commands.doctor.operator_liveness",
        {"take_pulse": "check_liveness", "reading=": "snapshot", "inquiry=": "reader"},
    ),
    "insight.reading": (
        "commands.cluster.snapshot",
        {
            "Reading": "ClusterSnapshot",
            "Reading.view": "cache",
            "Reading.picture": "desired_state",
            "view=": "cache",
            "picture=": "desired_state",
            "new_view=": "new_cache",
        },
    ),
    "insight.rehearsal": (
        "commands.plan.dry_run",
        {
            "Rehearsal": "DryRun",
            "Rehearsal.settle": "converge",
            "Rehearsal.picture": "desired_state",
            "view=": "cluster",
        },
    ),
    "insight.residents": (
        "commands.plan.affected_pods",
        {"Residents": "AffectedPods", "Residents.on()": "lister.on", "Residents.follow()": "lister.follow"},
    ),
    "insight.status": ("commands.status.read", {}),
    "insight.status_report": ("commands.status.report", {"view=": "cache", "picture=": "desired_state"}),
    "insight.status_view": (
        "commands.status.cache",
        {
            "StatusView": "StatusCache",
            "StatusView.settled": "wait_until_listed",
            "StatusView.stocks": "summary.gpu_capacities",
            "StatusView.refused": "summary.refused",
            "StatusView.presumed_pods": "summary.presumed_pods",
            **_former_view("StatusView"),
        },
    ),
    "kube.kubeconfig": ("kube.kubeconfig", {"Plugin": "ExecPlugin"}),
    "lifecycle.adopt": ("commands.install.adopt", {"Step": "AdoptionStep"}),
    "lifecycle.crds": ("commands.install.crds", {}),
    "lifecycle.helm_release": ("commands.install.helm_release", {}),
    "lifecycle.live_inputs": ("commands.render.live_inputs", {"LiveInputs.settled": "pinned", "settled=": "pinned"}),
    "lifecycle.survey": (
        "commands.install.adopt_preflight",
        {
            "Survey": "AdoptionPreflight",
            "Survey.plans": "desired_nodes",
            "Survey.stack": "desired",
            "plans=": "desired_nodes",
            "stack=": "desired",
        },
    ),
    "lifecycle.uninstall": ("commands.install.uninstall", {}),
    "lifecycle.waiting": ("commands.install.waiting", {}),
    "model.budgets": ("observed.pdb", {"Budget": "PodDisruptionBudget"}),
    "model.chart_values": ("inputs.values_schema", {}),
    "model.config_maps": ("observed.config_map", {}),
    "model.crds": ("api.crds", {}),
    "model.discovered_labels": ("gpu.discovered_labels", {}),
    "model.documents": ("base.yaml_values", {}),
    "model.driver_policy": ("api.driver", {}),
    "model.driver_ready": ("gpu.driver_ready", {}),
    "model.driver_resources": ("api.effective_driver", {}),
    "model.fields": ("api.field_types", {}),
    "model.findings": ("gpu.config_issues", {"Finding": "ConfigIssue"}),
    "model.gpu_config": ("gpu.plugin_config", {}),
    "model.gpus": ("gpu.inventory", {"Mig": "MigDevice"}),
    "model.helm_objects": ("inputs.helm_render", {"Made": "ChartObject"}),
    "model.helm_values": ("inputs.helm_values", {}),
    "model.ignored": ("api.ignored_fields", {}),
    "model.images": ("api.images", {}),
    "model.inputs": ("inputs.manifests", {}),
    "model.masking": ("base.masking", {}),
    "model.mig_config": ("gpu.mig_config", {}),
    "model.names": ("base.names", {}),
    "model.nodes": ("observed.node", {}),
    "model.nvidia_driver": ("api.nvidia_driver", {"Licensing": "NvidiaDriverLicensing"}),
    "model.paths": ("base.paths", {}),
    "model.pod_fields": ("api.pod_types", {}),
    "model.pods": ("observed.operand_pod", {}),
    "model.policy": ("api.cluster_policy", {}),
    "model.policy_blocks": ("api.common", {}),
    "model.pools": ("observed.pool", {}),
    "model.problems": ("base.problems", {}),
    "model.runtimes": ("api.runtimes", {}),
    "model.selectors": ("base.label_selectors", {}),
    "model.status": ("api.status", {}),
    "model.systems": ("api.operating_systems", {}),
    "model.tenants": ("observed.workload_pod", {"Tenant": "WorkloadPod"}),
    "model.text_files": ("base.encoding", {}),
    "model.upgrade_record": ("observed.upgrade_record", {"Driver": "DriverRevision", "Record": "UpgradeRecord"}),
    "model.validation_pod": ("gpu.validation_pod", {}),
    "model.values": ("gpu.setting_parsers", {}),
    "model.wording": ("base.wording", {}),
    "model.yaml_output": ("base.yaml_writer", {}),
    "model.yaml_text": ("base.yaml_reader", {}),
    "node.alarm": ("node.waker", {"Alarm": "Waker", "Alarm.ring": "wake"}),
    "node.ledger": ("node.fault_state", {"LEDGER": "FAULT_STATE_FILE", "stored_ledger": "stored_fault_state"}),
    "node.mps.planner": ("node.mps.share_watcher", {"Planner": "ShareWatcher"}),
    "node.plugin.health": ("node.plugin.health", {"Health.ledger": "fault_state"}),
    "node.plugin.supply": (
        "node.plugin.supply",
        {"Plan": "DeviceSet", "Supply.plan": "device_set", "ledger=": "fault_state", "plan=": "device_set"},
    ),
    "node.validator.driver": ("node.validator.driver", {"Driver": "InstalledDriver"}),
    "node.validator.waiting": ("node.validator.waiting", {"alarm=": "waker"}),
    "operands.cluster": ("operands.cluster", {"site=": "context"}),
    "operands.config_problems": ("operands.config_problems", {"site=": "context"}),
    "operands.daemonsets": ("operands.daemonsets", {"site=": "context"}),
    "operands.dcgm": ("operands.dcgm", {"site=": "context"}),
    "operands.dcgm_exporter": ("operands.dcgm_exporter", {"site=": "context"}),
    "operands.device_plugin": ("operands.device_plugin", {"GPU_LEDGER": "GPU_FAULT_STATE", "site=": "context"}),
    "operands.discovery": ("operands.discovery", {"site=": "context"}),
    "operands.driver": ("operands.driver", {"site=": "context"}),
    "operands.driver_files": ("operands.driver_files", {"site=": "context"}),
    "operands.driver_manager": ("operands.driver_manager", {"site=": "context"}),
    "operands.driver_sidecars": ("operands.driver_sidecars", {"site=": "context"}),
    "operands.driver_versions": (
        "operands.driver_versions",
        {"with_settled_versions": "with_pinned_versions", "site=": "context"},
    ),
    "operands.feature_discovery": ("operands.feature_discovery", {"site=": "context"}),
    "operands.gates": ("operands.gates", {"with_settled_gates": "with_pinned_gates", "site=": "context"}),
    "operands.mig_manager": ("operands.mig_manager", {"site=": "context"}),
    "operands.mounts": ("operands.mounts", {"site=": "context"}),
    "operands.mps": ("operands.mps", {"site=": "context"}),
    "operands.node_status_exporter": ("operands.node_status_exporter", {"site=": "context"}),
    "operands.nudge": ("operands.nudge", {"site=": "context"}),
    "operands.plugin_config": ("operands.plugin_config", {"site=": "context"}),
    "operands.pod_patches": (
        "operands.pod_patches",
        {"patches_of": "operands.registry:patches_of", "site=": "context"},
    ),
    "operands.services": ("operands.services", {"site=": "context"}),
    "operands.site": (
        "operands.context",
        {"Settled": "PinnedChoices", "Site": "RenderContext", "Site.settled": "pinned", "settled=": "pinned"},
    ),
    "operands.stack": (
        "operands.desired_objects",
        {
            "Stack": "DesiredObjects",
            "OPERANDS": "operands.registry:OPERANDS",
            "build_stack": "build_objects",
            "site=": "context",
        },
    ),
    "operands.toolkit": ("operands.toolkit", {"site=": "context"}),
    "operands.validator": ("operands.validator", {"site=": "context"}),
    "operands.validator_pods": ("operands.validator_pods", {"site=": "context"}),
    "operands.vms.passthrough": ("operands.vms.passthrough", {"site=": "context"}),
    "operands.vms.plugins": ("operands.vms.plugins", {"site=": "context"}),
    "operands.vms.validator": ("operands.vms.validator", {"site=": "context"}),
    "operands.vms.vgpu_devices": ("operands.vms.vgpu_devices", {"site=": "context"}),
    "operands.vms.vgpu_manager": ("operands.vms.vgpu_manager", {"site=": "context"}),
}
_PREFIX = "gpuop."


class _Finder:
    """The import hook. It leaves every module that has no row to Python's usual finders."""

    def __init__(self) -> None:
        # A module that has kept its path may be imported by an old program, so its row always applies.
        # The other rows apply only once an old path has been imported, which gpuop itself never does.
        self._active = {_PREFIX + old: renames for old, (new, renames) in RELEASED.items() if old == new}
        self._old_packages = {old.rpartition(".")[0] for old in RELEASED}
        self._has_served_an_old_path = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._active and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _AdaptingLoader(name, spec.origin, self._active[name])
            return spec
        old = name.removeprefix(_PREFIX)
        if old == name or not (old in RELEASED or old in self._old_packages) or PathFinder.find_spec(name, path):
            return None
        self._activate_all_rows()
        return ModuleSpec(name, _OldPathLoader(name, __file__), is_package=old not in RELEASED)

    def _activate_all_rows(self) -> None:
        """An object can come from a module that the program never names, so one old path activates every row."""
        if self._has_served_an_old_path:
            return
        self._has_served_an_old_path = True
        for old, (new, renames) in RELEASED.items():
            if renames and old != new:
                self._active[_PREFIX + new] = renames
                if module := sys.modules.get(_PREFIX + new):
                    _adapt(module, renames)


class _AdaptingLoader(SourceFileLoader):
    """Loads one of today's modules, and then gives it its released names too."""

    def __init__(self, name: str, path: str, renames: Renames) -> None:
        super().__init__(name, path)
        self._renames = renames

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _adapt(module, self._renames)
        # The names are looked up only when asked for, since the module that now has one may import this one.
        vars(module)["__getattr__"] = partial(_renamed_object, module, self._renames)
        public = (name for name in (*vars(module), *self._renames) if name.isidentifier() and name[0] != "_")
        vars(module).setdefault("__all__", list(public))


class _OldPathLoader(SourceFileLoader):
    """Fills the module at an old path with the contents of the module that has replaced it."""

    def exec_module(self, module: ModuleType) -> None:
        if row := RELEASED.get(module.__name__.removeprefix(_PREFIX)):
            current = import_module(_PREFIX + row[0])
            vars(module).update({name: value for name, value in vars(current).items() if not name.startswith("__")})
            vars(module)["__file__"] = current.__file__
            vars(module).update({old: _renamed_object(current, row[1], old) for old in row[1] if old.isidentifier()})


def _renamed_object(module: ModuleType, renames: Renames, name: str) -> Any:
    """Returns the object that a released name of the module now stands for."""
    if name not in renames:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    elsewhere, _, new = renames[name].rpartition(":")
    found = getattr(import_module(_PREFIX + elsewhere) if elsewhere else module, new)
    return _accepting(found, _arguments_in(renames)) if elsewhere and inspect.isfunction(found) else found


def _arguments_in(renames: Renames) -> Renames:
    return {old.removesuffix("="): new for old, new in renames.items() if old.endswith("=")}


def _adapt(module: ModuleType, renames: Renames) -> None:
    """Lets the module's functions take their released arguments, and gives its classes their released members."""
    arguments = _arguments_in(renames)
    own = [each for each in vars(module).values() if getattr(each, "__module__", None) == module.__name__]
    # A class with renamed members is adapted even if it now lives in another module.
    names = {key.partition(".")[0] for key in renames if "." in key}
    owners = {name: _renamed_object(module, {name: name, **renames}, name) for name in names}
    own += [each for each in owners.values() if each not in own]
    for holder in (module, *filter(inspect.isclass, own)) if arguments else ():
        for name, member in list(vars(holder).items()):
            function = getattr(member, "__func__", member)
            is_public = not name.startswith("_") or name in ("__init__", "__new__")
            if is_public and inspect.isfunction(function) and (holder is not module or function in own):
                adapted = _accepting(function, arguments)
                setattr(holder, name, adapted if member is function else type(member)(adapted))
    for key, path in renames.items():
        name, _, member = key.partition(".")
        if member not in ("", "*"):
            setattr(owners[name], member.removesuffix("()"), _forwarding(owners[name], path, key.endswith("()")))


def _accepting(function: Callable[..., Any], arguments: Renames) -> Callable[..., Any]:
    """Returns a function that takes each renamed argument under either name, and shows the released signature."""
    signature = inspect.signature(function)
    old_names = {new: old for old, new in arguments.items() if new in signature.parameters}
    if not old_names:
        return function

    def call(*positional: Any, **keywords: Any) -> Any:
        # dataclasses.replace passes a field under both names, and the released one holds the caller's value.
        keywords |= {new: keywords.pop(old) for new, old in old_names.items() if old in keywords}
        return function(*positional, **keywords)

    async def call_and_await(*positional: Any, **keywords: Any) -> Any:
        return await call(*positional, **keywords)

    adapted = wraps(function)(call_and_await if inspect.iscoroutinefunction(function) else call)
    released = [each.replace(name=old_names.get(name, name)) for name, each in signature.parameters.items()]
    vars(adapted)["__signature__"] = signature.replace(parameters=released)
    return adapted


def _forwarding(owner: type, path: str, is_method: bool) -> object:
    """Returns a class attribute that stands for the attribute at the end of `path`."""
    if inspect.isfunction(method := inspect.getattr_static(owner, path, None)):
        return method
    read, (parent, _, last) = attrgetter(path), path.rpartition(".")
    if is_method:
        return lambda self, *positional, **keywords: read(self)(*positional, **keywords)
    return property(read, lambda self, value: setattr(attrgetter(parent)(self) if parent else self, last, value))


def install() -> None:
    sys.meta_path.insert(0, _Finder())
