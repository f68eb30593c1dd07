"""Reads a cluster that NVIDIA's operator runs, and checks that gpuop can take it over."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

from gpuop.base import names
from gpuop.commands.install.adopt_patches import UNKNOWN_DRIVER, is_up_to_date, is_upgrade_pending
from gpuop.commands.install.olm import olm_refusal
from gpuop.commands.install.running_driver import running_versions, runs_driver_of
from gpuop.commands.render.live_inputs import read_settings
from gpuop.commands.render.render import RenderInputs, policy_in
from gpuop.controller.kinds import CLUSTER_VERSIONS, GPU_CLUSTERS
from gpuop.inputs.manifests import Inputs, take
from gpuop.kube.client import Client, Object
from gpuop.kube.resources import CONFIG_MAPS, DAEMON_SETS, PODS
from gpuop.observed.config_map import ConfigMap
from gpuop.observed.node import Node
from gpuop.operands import driver, mps
from gpuop.operands.context import RenderContext
from gpuop.operands.desired_objects import DesiredObjects, ObjectKey, build_objects
from gpuop.reconcile.desired_node import DesiredNode
from gpuop.reconcile.nvidia_operator import is_nvidias
from gpuop.reconcile.pinned import pinned_by
from gpuop.reconcile.unsupported import unsupported_problem


class CannotAdopt(Exception):
    """The error that stops a takeover, with every reason for it."""

    def __init__(self, *reasons: str) -> None:
        super().__init__("; ".join(reasons))
        self.reasons = reasons


@dataclass(frozen=True)
class AdoptionStep:
    """One step of the takeover: the text that is shown, and the action that carries it out."""

    text: str
    run: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class AdoptionPreflight:
    """The live objects that a takeover works on, beside the state that gpuop would want for them."""

    policy: Object
    namespace: str
    nodes: dict[str, Node]
    desired_nodes: dict[str, DesiredNode]
    desired: DesiredObjects
    daemonsets: list[Object]
    driver_pods: list[Object]
    mps_pods: list[Object] = field(default_factory=list)
    inputs: Inputs = field(default_factory=Inputs)
    environment: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    async def take(cls, client: Client, fallback_namespace: str, environment: Mapping[str, str]) -> Self:
        if refusal := await olm_refusal(client, fallback_namespace):
            raise CannotAdopt(refusal)
        if await client.list_served(GPU_CLUSTERS):
            raise CannotAdopt(
                "a GPUCluster of NVIDIA's operator cannot be taken over; drain its nodes and remove it first"
            )
        if problem := unsupported_problem(bool(await client.list_served(CLUSTER_VERSIONS))):
            raise CannotAdopt(f"{problem.cause} {problem.cure}")
        live = await read_settings(client, fallback_namespace)
        inputs, namespace = live.inputs, live.namespace
        if not inputs.policies:
            raise CannotAdopt(*live.mistakes or ["the cluster has no ClusterPolicy, so there is nothing to take over"])
        for each in await client.list_all(CONFIG_MAPS, namespace):
            inputs.config_maps[each["metadata"]["name"]] = ConfigMap.from_manifest(each)
        render_inputs = RenderInputs.of(inputs, namespace, environment, datetime.now(UTC))
        _check_settings(render_inputs.context)
        daemonsets = await client.list_all(DAEMON_SETS, namespace)
        pods = await client.list_all(PODS, namespace, labelSelector=names.DRIVER_SELECTOR)
        pinned = pinned_by((), _version_records(pods, render_inputs.desired_nodes))
        desired = build_objects(replace(render_inputs.context, pinned=pinned), render_inputs.policy)
        mps_pods = await client.list_all(PODS, namespace, labelSelector=f"app={mps.NAME}")
        return cls(
            policy=render_inputs.policy,
            namespace=namespace,
            nodes=render_inputs.nodes,
            desired_nodes=render_inputs.desired_nodes,
            desired=desired,
            daemonsets=daemonsets,
            driver_pods=pods,
            mps_pods=mps_pods,
            inputs=inputs,
            environment=environment,
        )

    def with_objects(self, manifests: Iterable[Object]) -> Self:
        """Returns the state that gpuop would want with these objects in place of the live ones, after the takeover."""
        inputs = replace(
            self.inputs,
            policies=dict(self.inputs.policies),
            drivers=dict(self.inputs.drivers),
            config_maps=dict(self.inputs.config_maps),
        )
        for manifest in manifests:
            take(inputs, manifest, self.namespace)
        after = RenderInputs.of(inputs, self.namespace, self.environment, datetime.now(UTC))
        ours = [each for key, each in self.desired.objects.items() if key.kind == DAEMON_SETS.kind]
        context = replace(after.context, pinned=pinned_by(ours, {}))
        return replace(self, desired_nodes=after.desired_nodes, desired=build_objects(context), inputs=inputs)

    @property
    def has_discovery(self) -> bool:
        return policy_in(self.inputs)[1].discovery.builtin

    def nodes_unserved_in(self, after: Self) -> list[str]:
        """Returns the nodes that have a driver or operands from this state, and would lose them in the other."""
        return [
            name
            for name, each in self.desired_nodes.items()
            if (each.placement and not after.desired_nodes[name].placement)
            or (self.our_daemonset_on(name) and not after.our_daemonset_on(name))
        ]

    def drivers_changed_in(self, after: Self) -> list[str]:
        """Returns the nodes to which the other state gives another driver, unless their pod runs that one already."""
        running = {
            pod["spec"].get("nodeName"): _digest_of(self.daemonset_matching(pod, after) or pod)
            for pod in self.driver_pods
        }

        def is_changed(node: str) -> bool:
            ours, wanted = self.our_daemonset_on(node), after.our_daemonset_on(node)
            return bool(ours and wanted and _digest_of(wanted) not in (_digest_of(ours), running.get(node)))

        return list(filter(is_changed, self.nodes))

    def nvidias_owner_of(self, pod: Object) -> Object | None:
        owners = {each["uid"] for each in pod["metadata"].get("ownerReferences", ())}
        return next((each for each in self.daemonsets if each["metadata"]["uid"] in owners and is_nvidias(each)), None)

    def daemonset_matching(self, pod: Object, after: Self) -> Object | None:
        """Returns gpuop's DaemonSet, from this state or the other, whose driver a pod of NVIDIA's runs.

        The live policy may be ahead of its pods, or damaged by a failed upgrade, while the values describe them.
        """
        node, theirs = pod["spec"].get("nodeName", ""), self.nvidias_owner_of(pod)
        ours, wanted = self.our_daemonset_on(node), after.our_daemonset_on(node)
        if not ours:
            return None
        if not (wanted and wanted["metadata"]["name"] == ours["metadata"]["name"] and runs_driver_of(pod, wanted)):
            wanted = None
        if not theirs:
            is_changed = wanted and _digest_of(wanted) != _digest_of(ours)
            return wanted if is_changed and _digest_of(pod) == UNKNOWN_DRIVER else None
        if is_up_to_date(pod, theirs, ours):
            return wanted if wanted and not runs_driver_of(pod, ours) else ours
        # NVIDIA's digest also covers what a pod does not show, such as the contents of a ConfigMap.
        is_change_hidden = is_upgrade_pending(pod, theirs) and runs_driver_of(pod, theirs)
        return None if is_change_hidden else wanted

    def our_daemonset_on(self, node: str) -> Object | None:
        """Returns gpuop's driver DaemonSet for the node, or None if gpuop cannot run a driver there."""
        placement = self.desired_nodes.get(node, DesiredNode()).placement
        pool = placement.driver if placement else None
        key = ObjectKey(DAEMON_SETS.kind, driver.daemonset_name(pool.name)) if pool else None
        return self.desired.objects[key] if key and key not in self.desired.withheld else None


def _digest_of(manifest: Object) -> str | None:
    """Returns the driver's digest on a pod, or on the pods of a DaemonSet."""
    digest: str | None = (
        manifest["spec"].get("template", manifest)["metadata"].get("annotations", {}).get(names.DRIVER_DIGEST)
    )
    return digest


def _version_records(pods: Iterable[Object], desired_nodes: Mapping[str, DesiredNode]) -> Counter[str]:
    """Counts the pods by the versions that they run, which a policy that names no version keeps."""
    records = Counter[str]()
    for pod in pods:
        placement = desired_nodes.get(pod["spec"].get("nodeName", ""), DesiredNode()).placement
        if placement and placement.driver:
            records[json.dumps({"owner": placement.driver.owner} | running_versions(pod))] += 1
    return records


def _check_settings(context: RenderContext) -> None:
    if context.spec.sandbox_workloads.enabled:
        raise CannotAdopt(
            "sandboxWorkloads is enabled, and a takeover would restart the VFIO and vGPU managers, which takes the "
            "GPUs from running virtual machines; stop those, uninstall NVIDIA's operator and install gpuop"
        )
    if mistakes := [f"NVIDIADriver {name}: {each}" for name, it in context.drivers.items() for each in it.mistakes]:
        raise CannotAdopt(*mistakes)
