"""What the operator would make of a cluster that files describe."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from gpuop.decide.node_plan import Changes, plan_node
from gpuop.decide.policies import active_policy, read_drivers
from gpuop.model.inputs import Inputs
from gpuop.model.names import Manifest
from gpuop.model.nodes import Node
from gpuop.model.problems import BadInput, Problem
from gpuop.operands.site import Site
from gpuop.operands.stack import build_stack


@dataclass(frozen=True)
class Preview:
    objects: list[Manifest]
    nodes: list[Manifest]
    problems: Mapping[Problem, list[str]]
    """Each with the nodes that have it."""


def preview(inputs: Inputs, namespace: str, environment: Mapping[str, str], now: datetime) -> Preview:
    policy = active_policy(manifest for manifest, _ in inputs.policies.values())
    if policy is None:
        raise BadInput("the input holds no nvidia.com/v1 ClusterPolicy; add one with -f FILE")
    active = policy["metadata"]["name"]
    spec = inputs.policies[active][1]
    drivers = read_drivers(inputs.drivers.values(), spec)
    plans = {
        name: plan_node(spec, Node.from_manifest(node), now, drivers=drivers)
        for name, node in sorted(inputs.nodes.items())
    }
    placements = frozenset(plan.placement for plan in plans.values() if plan.placement)
    site = Site(
        spec, namespace, placements, inputs.config_maps, environment, inputs.has_service_monitors, drivers=drivers
    )
    stack = build_stack(site, policy)

    problems = defaultdict[Problem, list[str]](list, {problem: [] for problem in stack.problems})
    for name, plan in plans.items():
        for problem in plan.problems:
            problems[problem].append(name)
    for name in sorted(inputs.policies.keys() - {active}):
        problems[Problem("Ignored", f"ClusterPolicy {name} is ignored: {active} is in force.", "Keep one.", True)] = []
    if inputs.drivers and not drivers:
        cure = "Set spec.driver.useNvidiaDriverCRD in the ClusterPolicy."
        problems[Problem("Ignored", "The NVIDIADrivers are ignored.", cure, True)] = []
    if not placements:
        cause = "The input holds no GPU node, so there is no driver or toolkit DaemonSet."
        problems[Problem("NoGPUNodes", cause, "Add the output of: kubectl get nodes -o yaml", True)] = []

    objects = [manifest for key, manifest in stack.objects.items() if key not in stack.withheld]
    if stack.namespace_labels:
        metadata = {"name": namespace, "labels": dict(stack.namespace_labels)}
        objects.insert(0, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    nodes = [_node_after(inputs.nodes[name], plan.labels, plan.annotations) for name, plan in plans.items()]
    return Preview(objects, nodes, problems)


def _node_after(node: Manifest, labels: Changes, annotations: Changes) -> Manifest:
    metadata = {"name": node["metadata"]["name"]}
    for section, changes in (("labels", labels), ("annotations", annotations)):
        merged = {**node["metadata"][section], **changes}
        metadata[section] = {key: merged[key] for key in sorted(merged) if merged[key] is not None}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata}
