"""A cluster, read into the same description that files give. Nothing is written."""

from collections import Counter
from dataclasses import dataclass

from gpuop.controller.view import DRIVERS, POLICIES
from gpuop.decide.policies import active_policy
from gpuop.decide.settled import settled_by
from gpuop.kube.client import Client
from gpuop.kube.resources import DAEMON_SETS, DEPLOYMENTS, NODES, PODS
from gpuop.model import names
from gpuop.model.helm_objects import OWN_DEPLOYMENT
from gpuop.model.inputs import Inputs, take
from gpuop.model.pods import Pod, PodState
from gpuop.model.yaml_text import dotted
from gpuop.operands.site import Settled


@dataclass(frozen=True)
class LiveInputs:
    inputs: Inputs
    """Without ConfigMaps, which choose no image."""
    namespace: str
    settled: Settled
    mistakes: list[str]
    """Those of the ClusterPolicy, which is then left out."""


async def read_cluster(client: Client, fallback_namespace: str) -> LiveInputs:
    inputs, policy = Inputs(), active_policy(await client.list_served(POLICIES))
    namespace = (policy or {}).get("status", {}).get("namespace") or fallback_namespace
    found = take(inputs, policy, namespace) if policy else []
    # An invalid one stays, as it does for the operator: its nodes report it.
    inputs.drivers = {each["metadata"]["name"]: each for each in await client.list_served(DRIVERS)}
    async for page in client.pages(NODES):
        for node in page["items"]:
            take(inputs, node, namespace)
    if deployment := await client.get(DEPLOYMENTS, OWN_DEPLOYMENT, namespace):
        take(inputs, deployment, namespace)

    running = Counter[str]()
    async for page in client.pages(PODS, namespace, labelSelector=f"{names.OPERAND}=driver"):
        running.update(pod.versions for pod in map(Pod.from_manifest, page["items"]) if pod.state == PodState.READY)
    settled = settled_by(await client.list_all(DAEMON_SETS, namespace, labelSelector=names.OPERAND), running)
    return LiveInputs(inputs, namespace, settled, [f"the ClusterPolicy: {dotted(at)}: {what}" for at, what in found])
