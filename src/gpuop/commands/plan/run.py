"""Makes a plan: compares the cluster as it is with the cluster once the operator has acted on the files."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

from gpuop.api.cluster_policy import PolicySpec
from gpuop.base.immutable import replace
from gpuop.base.names import OPERAND, Manifest
from gpuop.base.problems import Problem
from gpuop.commands.cluster.listed_cache import SummaryCache
from gpuop.commands.cluster.snapshot import ClusterSnapshot
from gpuop.commands.plan.affected_pods import AffectedPods, are_many
from gpuop.commands.plan.diff import plan_problems
from gpuop.commands.plan.diff.evictions import AffectedPod, DrainForecast
from gpuop.commands.plan.diff.fields import changed_fields, our_part
from gpuop.commands.plan.diff.nodes import node_changes
from gpuop.commands.plan.diff.plan import Cost, LeftOut, ObjectChange, Plan, PlanProblem
from gpuop.commands.plan.diff.pods import PodForecast, assumed_pods
from gpuop.commands.plan.diff.timing import planned_stages, planned_window
from gpuop.commands.plan.diff.upgrade_forecast import UpgradeForecast, forecast_gate
from gpuop.commands.plan.dry_run import DryRun, as_applied
from gpuop.commands.plan.overlay import Overlay
from gpuop.commands.plan.refusals import PRIORITY_CLASSES, AdmissionRules
from gpuop.commands.plan.stranding import Losses
from gpuop.controller.desired.maintenance import MaintenanceTracker
from gpuop.controller.desired.state import DesiredState
from gpuop.inputs.manifests import Inputs, gpu_grace_in
from gpuop.kube.client import Client
from gpuop.kube.resources import DAEMON_SETS, NAMESPACES, NODES, PODS
from gpuop.maintenance import gate
from gpuop.maintenance.disruptions import Disruption, as_gpu_users
from gpuop.maintenance.protection.daemonsets import place_label
from gpuop.maintenance.snapshot import MaintenanceSnapshot
from gpuop.observed.operand_pod import Pod
from gpuop.operands.desired_objects import ObjectKey
from gpuop.operands.registry import PROTECTED_BY_LABEL
from gpuop.reconcile.drift import intent_of
from gpuop.reconcile.node_configs import config_problems
from gpuop.reconcile.problem_kinds import is_wait

Problems = dict[Problem, list[str]]


class Planner:
    """Makes one plan from a snapshot. Afterwards the snapshot's cache shows the planned cluster, not the live one."""

    def __init__(self, client: Client, snapshot: ClusterSnapshot) -> None:
        self._client, self._snapshot = client, snapshot
        self._cluster, self._before = snapshot.cluster, snapshot.desired_state
        self._assume_what_is_unseen()
        self._objects, self._nodes = self._objects_now(), dict(self._cluster.nodes.items)
        self._daemonsets = dict(self._cluster.ours[DAEMON_SETS.kind].items)
        self._pods = self._pods_now()
        self._problems_before = self._problems_in(self._before)
        keys = {*self._before.objects.desired.objects, *self._objects}
        self._due = {key for key in keys if self._before.object_write(key, self._objects.get(key))}
        """The objects that the operator would write even without the files."""
        labels = self._before.labels
        self._deferred_before = {(name, key) for name in labels.deferred for key in labels.of(self._nodes[name])[1]}
        self._affected_pods = AffectedPods(client, snapshot.namespace, self._cluster)

    async def of(self, inputs: Inputs, replaces_the_release: bool) -> Plan:
        snapshot, cluster = self._snapshot, self._cluster
        overlay = Overlay(self._client, snapshot, inputs, replaces_the_release)
        given = await overlay.lay()
        nodes_given = dict(cluster.nodes.items)
        environment = inputs.environment(snapshot.environment)
        admission = await AdmissionRules.read(self._client)
        dry_run = DryRun(cluster, snapshot.namespace, environment, NODES.plural not in snapshot.unseen, admission)
        dry_run.converge(only_writes=True)
        after = dry_run.desired_state
        forecast, drains = await self._through_the_gate(after)
        dry_run.converge(only_writes=True)

        objects = [*self._object_changes(after, dry_run.refused), *self._namespace_change(after)]
        nodes = node_changes(nodes_given, cluster.nodes.items)
        daemonsets = cluster.ours[DAEMON_SETS.kind].items
        pod_forecast = PodForecast(self._daemonsets, daemonsets, [*given, *objects], forecast, after.objects.context)
        await self._read_whole(pod_forecast.rolled_anew)
        pods = pod_forecast.of(self._nodes, cluster.nodes.items, self._pods)
        schedule = after.maintenance.schedule
        cost = Cost(
            pods,
            forecast.waves,
            _left_out(forecast),
            drains.evictions,
            drains.obstacles,
            forecast.waiting,
            [it for owner, each in forecast.rollouts.items() for it in planned_stages(owner, *each, forecast.stage_of)],
            planned_window(schedule),
            schedule.is_paused,
        )
        changed = bool(given or objects or nodes or pods or forecast.waves)

        problems = self._new_problems(after, objects) | await self._hazards(after, cost, given)
        problems |= _by_problem(
            [(replace(it, warning=it.warning or is_wait(it)), name) for name, it in forecast.layouts_left.items()]
        )
        losses = Losses(after, nodes_given, self._without_older_waits(cost), gpu_grace_in(environment))
        stranded = [*self._stuck(dry_run, forecast, objects), *await self._stranded(after, losses)]
        problems |= {each: [] for each in dry_run.refused.values()} | _by_problem(stranded)
        unchecked = [PRIORITY_CLASSES.plural] * admission.has_unchecked_class
        unseen = sorted({*snapshot.unseen, *self._affected_pods.unseen, *unchecked})
        general = [*overlay.problems, *self._ignored_inputs(after, inputs), *plan_problems.unseen_kinds(unseen)]
        if changed:
            general += [*forecast.problems, *self._caveats(after, given)]
        problems |= {problem: [] for problem in general}
        found = [
            PlanProblem(each.reason, each.cause, each.cure, each.warning, where) for each, where in problems.items()
        ]
        return Plan(changed, given, objects, nodes, cost, found, unseen)

    def _assume_what_is_unseen(self) -> None:
        desired, unseen = self._before.objects.desired, self._snapshot.unseen
        for key, wanted in desired.objects.items():
            cache = self._cluster.ours[key.kind]
            if cache.resource.plural in unseen and not cache.is_served and key not in desired.withheld:
                cache.pretend(key.name, as_applied(wanted))
        if NAMESPACES.plural in unseen:
            self._cluster.namespace.pretend(self._snapshot.namespace, dict(desired.namespace_labels))

    def _objects_now(self) -> dict[ObjectKey, Manifest]:
        return {
            ObjectKey(kind, name): it for kind, cache in self._cluster.ours.items() for name, it in cache.items.items()
        }

    def _pods_now(self) -> Mapping[str, Sequence[Pod]]:
        pods = {name: self._cluster.pods_on(name) for name in self._nodes}
        if PODS.plural not in self._snapshot.unseen or any(pods.values()):
            return pods
        for name, node in self._nodes.items():
            for pod in assumed_pods(node, self._daemonsets.values()):
                self._cluster.pods.pretend(f"{pod.daemonset}/{name}", pod)
        return {name: self._cluster.pods_on(name) for name in self._nodes}

    async def _read_whole(self, daemonsets: Collection[str]) -> None:
        """A pod's row in a table does not say which revision of its DaemonSet it has."""
        if daemonsets and isinstance(cache := self._snapshot.cache, SummaryCache) and cache.has_pods_from_rows:
            for operand in {self._daemonsets[name]["metadata"]["labels"][OPERAND] for name in daemonsets}:
                await cache.read_whole(operand=operand)
            self._pods = self._pods_now()

    async def _through_the_gate(self, desired_state: DesiredState) -> tuple[UpgradeForecast, DrainForecast]:
        tracker, affected_pods = desired_state.maintenance, self._affected_pods.by_node
        snapshots = await self._concerned_nodes(tracker, desired_state.policy.spec or PolicySpec())
        workload_pods = {name: [each.workload_pod for each in here] for name, here in affected_pods.items()}
        forecast = forecast_gate(snapshots.values(), tracker.budgets, workload_pods)
        for name, node in forecast.nodes.items():
            self._cluster.nodes.pretend(name, node)
        drained = [name for name in dict.fromkeys(chain(*forecast.waves)) if name in affected_pods]
        drains = DrainForecast(await self._affected_pods.budgets() if drained else ())
        for name in drained:
            pods, disruptions = affected_pods[name], forecast.drained_for.get(name)
            pods = _as_drained(pods, disruptions) if disruptions else pods
            drains.add(name, pods, snapshots[name].upgrade.policy)
        return forecast, drains

    async def _concerned_nodes(self, tracker: MaintenanceTracker, spec: PolicySpec) -> dict[str, MaintenanceSnapshot]:
        """Tracks every node, and loads the pods of those that the gate concerns.

        Once those are many, all nodes' pods are listed meanwhile, since the API server takes seconds to send them.
        """
        nodes, snapshots, listing = sorted(self._cluster.nodes.items), dict[str, MaintenanceSnapshot](), None
        for name in nodes:
            if (found := tracker.track(name)) and gate.is_concerned(found := replace(found, repair=None)):
                snapshots[name] = found
            if are_many(snapshots):
                listing = listing or asyncio.create_task(self._affected_pods.list_ahead(nodes, spec))
                await asyncio.sleep(0)
        if listing:
            await listing
        await self._affected_pods.load(snapshots, spec)
        return snapshots

    async def _hazards(
        self, after: DesiredState, cost: Cost, given: Sequence[ObjectChange]
    ) -> dict[Problem, list[str]]:
        found = {}
        for problem, nodes in plan_problems.hazards(cost, given):
            if problem.reason == "MIGChanges":
                await self._affected_pods.load(nodes, after.policy.spec or PolicySpec())
            pods = (each.workload_pod for name in nodes for each in self._affected_pods.by_node.get(name, ()))
            found[plan_problems.with_pods_at_risk(problem, [each for each in pods if each.uses_gpu])] = nodes
        return found

    def _without_older_waits(self, cost: Cost) -> Cost:
        """A node that waits to lose its driver already is not stranded by these files."""
        new = [
            each
            for each in cost.waiting
            if any((each.node, PROTECTED_BY_LABEL.get(it)) not in self._deferred_before for it in each.operands)
        ]
        return Cost(cost.pods, waiting=new)

    async def _stranded(self, after: DesiredState, losses: Losses) -> Iterator[tuple[Problem, str]]:
        await self._affected_pods.load(losses.by_node, after.policy.spec or PolicySpec())
        pods = {name: [each.workload_pod for each in here] for name, here in self._affected_pods.by_node.items()}
        busy = {name for name, here in pods.items() if any(pod.uses_gpu or pod.uses_nvidia_device for pod in here)}
        return losses.problems(busy, self._cluster.nodes.items)

    def _stuck(
        self, dry_run: DryRun, forecast: UpgradeForecast, objects: Sequence[ObjectChange]
    ) -> Iterator[tuple[Problem, str]]:
        """Yields the nodes on which a DaemonSet that changes could not start its new pod."""
        successors, nodes = dry_run.desired_state.objects.successors, self._cluster.nodes.items
        changing = [each for each in objects if each.kind == DAEMON_SETS.kind and each.action != "delete"]
        if any(each.name not in self._daemonsets or place_label(self._daemonsets[each.name]) for each in changing):
            yield from ((problem, name) for name, problem in forecast.stuck.items())
        if held := {each.name for each in changing if each.action == "hold"}:
            for name, pods in self._pods.items():
                if problem := successors.obstacle(nodes[name], held.intersection(pod.daemonset for pod in pods)):
                    yield problem, name

    def _object_changes(self, after: DesiredState, refused: Collection[ObjectKey]) -> Iterator[ObjectChange]:
        final, asked = self._objects_now(), self._before.objects.desired.objects
        desired = after.objects.desired
        for key in dict.fromkeys((*desired.objects, *self._objects)):
            live, wanted, last = self._objects.get(key), desired.objects.get(key), asked.get(key)
            is_held = key in desired.withheld and all(
                wanted and intent_of(wanted) != intent_of(each) for each in (live, last) if each
            )
            is_held = is_held or (key in refused and final.get(key) is live)
            if final.get(key) is live and not is_held:
                continue
            fields = []
            if live and wanted:
                # Where the live object is what the live policy asks for, the server's defaults can be told apart.
                is_as_asked = last and intent_of(last) == intent_of(live) and key not in self._due
                fields = changed_fields(live, wanted, last if is_as_asked else our_part(live))
            if is_held:
                yield ObjectChange("hold", *key, fields)
            else:
                yield ObjectChange("create" if live is None else "update" if key in final else "delete", *key, fields)

    def _namespace_change(self, after: DesiredState) -> Iterator[ObjectChange]:
        name = self._snapshot.namespace
        live, wanted = self._cluster.namespace.items.get(name, {}), dict(after.objects.desired.namespace_labels)
        if fields := changed_fields({"metadata": {"labels": live}}, {"metadata": {"labels": live | wanted}}):
            yield ObjectChange("update", NAMESPACES.kind, name, fields)

    def _problems_in(self, desired_state: DesiredState) -> Problems:
        """Returns the problems that settings cause. A plan cannot tell whether pods will work."""
        desired, context = desired_state.objects.desired, desired_state.objects.context
        nodes, config_maps = self._cluster.nodes.items, self._cluster.config_maps.items
        problems = defaultdict[Problem, list[str]](list, {problem: [] for problem in desired.problems})
        for name, desired_node in sorted(desired_state.nodes.with_operands.items()):
            for problem in (
                *desired_node.problems,
                *(config_problems(context, nodes[name], desired_node, config_maps) if context else ()),
            ):
                problems[problem].append(name)
        return problems

    def _new_problems(self, after: DesiredState, objects: Sequence[ObjectChange]) -> Problems:
        """A problem that exists already counts only if it reaches more nodes, or holds back a change."""
        held = (ObjectKey(each.kind, each.name) for each in objects if each.action == "hold")
        in_the_way = {problem for key in held for problem in after.objects.desired.withheld.get(key, ())}
        before = self._problems_before
        return {
            problem: nodes
            for problem, nodes in self._problems_in(after).items()
            if problem in in_the_way or problem not in before or not {*nodes} <= {*before[problem]}
        }

    def _ignored_inputs(self, after: DesiredState, inputs: Inputs) -> Iterator[Problem]:
        if after.policy.revision is None:
            yield plan_problems.NO_POLICY
            return
        active = after.policy.revision.name
        yield from (plan_problems.ignored_policy(name, active) for name in inputs.policies if name != active)
        yield from (plan_problems.invalid_policy(active, mistake) for mistake in after.policy.mistakes)
        if after.policy.blocker:
            yield after.policy.blocker
        if after.policy.spec and inputs.drivers and not after.policy.drivers:
            yield plan_problems.DRIVERS_IGNORED

    def _caveats(self, after: DesiredState, given: Sequence[ObjectChange]) -> Iterator[Problem]:
        if after.policy.spec and not after.nodes.pools.gpu_nodes and NODES.plural not in self._snapshot.unseen:
            yield plan_problems.NO_NODES
        if not given or self._due:
            yield plan_problems.NOT_THE_FILES


def _as_drained(pods: Sequence[AffectedPod], disruptions: Sequence[Disruption]) -> list[AffectedPod]:
    seen = as_gpu_users([each.workload_pod for each in pods], disruptions)
    return [replace(each, workload_pod=pod) for each, pod in zip(pods, seen, strict=True)]


def _by_problem(found: Sequence[tuple[Problem, str]]) -> Problems:
    nodes = defaultdict[Problem, set[str]](set)
    for problem, name in found:
        nodes[problem].add(name)
    return {problem: sorted(each) for problem, each in nodes.items()}


def _left_out(forecast: UpgradeForecast) -> list[LeftOut]:
    nodes = defaultdict[str, list[str]](list)
    for name, reason in sorted(forecast.left_out.items()):
        nodes[reason].append(name)
    return [LeftOut(reason, each) for reason, each in nodes.items()]
