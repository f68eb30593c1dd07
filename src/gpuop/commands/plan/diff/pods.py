"""Forecasts which operands' pods would restart, start or stop."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf
from operator import attrgetter
from typing import Literal

from gpuop.api.driver import UpgradePolicy
from gpuop.base import names
from gpuop.base.label_selectors import admits
from gpuop.base.names import Manifest
from gpuop.commands.plan.diff.plan import ObjectChange, PodChange
from gpuop.commands.plan.diff.upgrade_forecast import UpgradeForecast
from gpuop.gpu.mig_config import MIG_FILE
from gpuop.maintenance.driver_upgrade.state import NodeSnapshot
from gpuop.maintenance.mig_change.state import MANAGER_LABEL
from gpuop.observed.mig_record import mig_record
from gpuop.observed.node import Node
from gpuop.observed.operand_pod import Pod, PodState
from gpuop.operands.context import RenderContext
from gpuop.operands.mig_manager import own_layouts
from gpuop.operands.plugin_config import reads_configs
from gpuop.operands.registry import OPERANDS, PROTECTED_BY_LABEL
from gpuop.reconcile.expected_pods import is_tolerated
from gpuop.reconcile.node_configs import plugin_config_key

NEW_DRIVER, AFTER_THE_DRIVER = "new driver", "after the driver"
NEW_LAYOUT, NEW_MPS = "applies a MIG layout", "starts MPS anew"
SAFE_LAYOUT = "applies a MIG layout to an empty node"
WHILE_UNUSED = "while no GPU pod uses it"
"""The reasons of a `PodChange` from which `plan_problems.hazards` derives its warnings."""

_Outcome = tuple[Literal["restart", "start", "stop", "reload", "keep"], str]
_ROLLS: _Outcome = "restart", "rolling update"
_MOVES: _Outcome = "restart", "moves to another DaemonSet"
_REVALIDATES: _Outcome = "restart", "validates the node again"
_KEEPS: _Outcome = "keep", "old template until it is deleted"
_RELOADS: _Outcome = "reload", "its config changes"
_MISSES_THE_EDIT: _Outcome = "keep", "old config until it restarts"
_HELD_BACK: _Outcome = "stop", "until its MIG layout can be applied safely"
_ANY_POLICY = UpgradePolicy()
_ACTIONS = ("stop", "restart", "start", "reload", "keep")


def _operand(daemonset: Manifest) -> str:
    return str(daemonset["metadata"]["labels"][names.OPERAND])


def _runs_on(daemonset: Manifest, node: Node, is_there: bool) -> bool:
    pod = daemonset["spec"]["template"]["spec"]
    return (
        pod.get("nodeSelector", {}).items() <= node.labels.items()
        and ("affinity" not in pod or admits(pod["affinity"], node.name, node.labels.get))
        and (not node.taints or _tolerates(pod, node, is_there))
    )


def _tolerates(pod: Manifest, node: Node, is_there: bool) -> bool:
    return all(
        (is_there and taint.effect != "NoExecute") or is_tolerated(taint, pod.get("tolerations", ()))
        for taint in node.taints
    )


def assumed_pods(node: Node, daemonsets: Iterable[Manifest]) -> list[Pod]:
    """Stands in for pods that the user may not list: each DaemonSet has a ready pod of its current template."""
    return [
        replace(
            Pod.from_manifest(each["spec"]["template"]),
            node=node.name,
            daemonset=each["metadata"]["name"],
            state=PodState.READY,
            running_since=1,
        )
        for each in daemonsets
        if _runs_on(each, node, is_there=False)
    ]


class PodForecast:
    """Works out from the DaemonSets before and after a change what happens to each operand's pod."""

    def __init__(
        self,
        before: Mapping[str, Manifest],
        after: Mapping[str, Manifest],
        changes: Sequence[ObjectChange],
        forecast: UpgradeForecast,
        context: RenderContext | None,
    ) -> None:
        """`before` and `after` are the DaemonSets. `changes` are the user's and the operator's."""
        self._before, self._after, self._forecast, self._context = before, after, forecast, context
        self._operands = [(name, _operand(each), each) for name, each in after.items()]
        self._edited = {(e.name, field.path) for e in changes if e.kind == "ConfigMap" for field in e.fields}
        self._upgraded = {name for wave in forecast.waves for name in wave} - forecast.drained_for.keys()
        self._waiting = {(each.node, operand) for each in forecast.waiting for operand in each.operands}
        updates = [each for each in changes if (each.action, each.kind) == ("update", "DaemonSet")]
        self._updated = {each.name for each in updates}
        self._retemplated = {e.name for e in updates if any(f.path.startswith("spec.template.") for f in e.fields)}
        self._has_new_layouts = (context and own_layouts(context.spec), f"data.{MIG_FILE}") in self._edited or any(
            "volumes[mig-parted-config]" in field.path for each in updates for field in each.fields
        )

    def of(
        self, before: Mapping[str, Node], after: Mapping[str, Node], pods: Mapping[str, Sequence[Pod]]
    ) -> list[PodChange]:
        nodes, behind = defaultdict[tuple[str, _Outcome], list[str]](list), self._behind(pods.values())
        for name in sorted(after):
            for operand, outcome in self._on(before.get(name), after[name], pods.get(name, ()), behind):
                nodes[operand, outcome].append(name)
        position = {operand: index for index, operand in enumerate(OPERANDS)}
        ordered = sorted(nodes, key=lambda key: (_ACTIONS.index(key[1][0]), position.get(key[0], inf), key))
        return [PodChange(outcome[0], operand, outcome[1], nodes[operand, outcome]) for operand, outcome in ordered]

    @property
    def rolled_anew(self) -> set[str]:
        """The DaemonSets that keep their template, and whose update replaces any pod that has an older one."""
        return {name for name in self._updated - self._retemplated if _rolls(self._after[name])}

    def _behind(self, pods: Iterable[Sequence[Pod]]) -> set[str]:
        """The UIDs of the pods that OnDelete has left at an older template, and that a rolling update would replace."""
        lagging = {name: self._before[name].get("status", {}) for name in self.rolled_anew}
        found = sorted((pod for each in pods for pod in each if pod.daemonset in lagging), key=lambda pod: pod.created)
        # A DaemonSet's status does not name its current revision. If any pod has that revision, the youngest does.
        current = {pod.daemonset: pod.revision for pod in found if lagging[pod.daemonset].get("updatedNumberScheduled")}
        return {pod.uid for pod in found if pod.revision != current.get(pod.daemonset)}

    def _on(
        self, before: Node | None, after: Node, pods: Sequence[Pod], behind: Collection[str]
    ) -> Iterator[tuple[str, _Outcome]]:
        by_age = sorted(pods, key=attrgetter("created", "name"))
        running = {pod.operand: pod for pod in by_age if pod.daemonset in self._before and not pod.is_ending}
        present = {pod.daemonset for pod in running.values()}
        gets = {operand: name for name, operand, each in self._operands if _runs_on(each, after, name in present)}
        holders = _holding_the_drivers_files(after, pods) if after.name in self._forecast.new_drivers else ()
        for operand in running.keys() | gets.keys():
            pod, name = running.get(operand), gets.get(operand)
            outcome: _Outcome | None
            if name is None:
                is_gated = operand in PROTECTED_BY_LABEL and (after.name, operand) in self._forecast.ended
                outcome = "stop", WHILE_UNUSED if is_gated else ""
            elif pod is None:
                # A pod that should already run and does not is not counted as started by this change.
                is_overdue = before and name in self._before and _runs_on(self._before[name], before, is_there=False)
                outcome = None if is_overdue else ("start", "")
            else:
                outcome = self._outcome(pod, name, pod.uid in behind, operand in holders)
                if outcome in (None, _KEEPS):
                    outcome = self._new_config(name, before or after, after) or outcome
            if operand == "mig-manager" and after.labels.get(MANAGER_LABEL) == names.PAUSED_FOR_MIG:
                outcome = _HELD_BACK
            elif operand == "mig-manager" and name and before:
                outcome = self._with_layout(outcome, before, after)
            if outcome:
                yield operand, outcome

    def _with_layout(self, outcome: _Outcome | None, before: Node, after: Node) -> _Outcome | None:
        """The MIG manager reads its layouts when it starts, and when the node's label changes."""
        had, gets = (each.labels.get(names.MIG_CONFIG) for each in (before, after))
        if after.name in self._forecast.new_layouts:
            return outcome or ("reload", SAFE_LAYOUT)
        if names.MIG_REQUEST in after.labels and outcome is None and had == gets:
            return None
        record = mig_record(after)
        if record and record.verified and record.verified[0] == had == gets:
            # The gate would have paused the manager if the layout had another definition.
            return outcome
        if not gets or (gets == names.NO_MIG and not _may_be_partitioned(before)):
            return outcome
        if outcome is None or outcome == _KEEPS:
            return ("reload", NEW_LAYOUT) if had != gets else _MISSES_THE_EDIT if self._has_new_layouts else outcome
        return (outcome[0], NEW_LAYOUT) if had != gets or outcome[0] == "start" or self._has_new_layouts else outcome

    def _new_config(self, daemonset: str, before: Node, after: Node) -> _Outcome | None:
        """NVIDIA's config-manager follows the node's label, but not the ConfigMap."""
        if self._context is None or not reads_configs(self._after[daemonset]):
            return None
        had, gets = (plugin_config_key(self._context, each) for each in (before, after))
        if gets is not None and had != gets:
            # gpuop's own MPS daemon lets its clients finish first. NVIDIA's does not.
            is_nvidias_mps = _operand(self._after[daemonset]) == "mps-control-daemon" and not self._context.is_native
            return ("reload", NEW_MPS) if is_nvidias_mps else _RELOADS
        if (self._context.spec.device_plugin.config.name, f"data.{gets}") in self._edited:
            return _RELOADS if self._context.is_native else _MISSES_THE_EDIT
        return None

    def _outcome(self, pod: Pod, daemonset: str, is_behind: bool, holds_files: bool) -> _Outcome | None:
        is_retemplated = daemonset in self._retemplated
        if pod.operand == "driver" and pod.node in self._forecast.new_drivers:
            return "restart", NEW_DRIVER
        is_ended = (pod.node, pod.operand) in self._forecast.ended
        if is_ended and pod.operand in PROTECTED_BY_LABEL:
            return "restart", WHILE_UNUSED
        if daemonset != pod.daemonset:
            return _MOVES
        if is_behind or (is_retemplated and _rolls(self._after[daemonset])):
            return _ROLLS
        if holds_files:
            return "restart", AFTER_THE_DRIVER
        if pod.role == "validator" and pod.node in self._upgraded:
            return _REVALIDATES
        if is_ended:
            return "restart", AFTER_THE_DRIVER
        return _KEEPS if is_retemplated and (pod.node, pod.operand) not in self._waiting else None


def _rolls(daemonset: Manifest) -> bool:
    return bool(daemonset["spec"]["updateStrategy"]["type"] == "RollingUpdate")


def _may_be_partitioned(node: Node) -> bool:
    return (
        node.labels.get(names.MIG_CONFIG, "") not in ("", names.NO_MIG)
        or "-MIG-" in node.labels.get(names.GPU_PRODUCT, "")
        or any(key.startswith(names.MIG_RESOURCE) for key in node.labels)
    )


def _holding_the_drivers_files(node: Node, pods: Sequence[Pod]) -> set[str]:
    pool = node.labels.get(names.DRIVER_POOL, "")
    newest = Pod(node.name, "", PodState.READY, operand="driver", pool=pool, created=inf, accepted=inf)
    then = NodeSnapshot(node, _ANY_POLICY, None, [newest, *pods], 0)
    return {pod.operand for pod in then.operands_of_an_older_driver}
