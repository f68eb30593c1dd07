"""Simulates the kubelets of a sandbox's nodes."""

import asyncio
import re
import time
from collections import defaultdict

from gpuop.base.names import GPU_RESOURCES, WHOLE_GPU, Manifest
from gpuop.kube.cache import Cache
from gpuop.kube.client import Client
from gpuop.kube.errors import ApiError
from gpuop.kube.queue import WorkQueue
from gpuop.kube.resources import BY_KIND, EVENTS, NODES, PODS
from gpuop.sandbox import gpus as simulated_gpus
from gpuop.sandbox.dcgm_exporter import ExporterNode, SimulatedExporters, is_exporter
from gpuop.sandbox.dra_plugin import SimulatedDraPlugins
from gpuop.sandbox.health_agent import READ_ANNOTATIONS, SimulatedHealthAgents
from gpuop.sandbox.http_server import Response
from gpuop.sandbox.layout import Layout
from gpuop.sandbox.log_server import ADDRESS, NoLog, serve_logs
from gpuop.sandbox.mig_nodes import SimulatedMigNodes, mig_facts
from gpuop.sandbox.nodes import EXPORTER_FAULT, FAULT, LOG, OFFERS, simulated_node
from gpuop.sandbox.pod_network import ADDRESS_STATUS, REFUSED, PodNetwork
from gpuop.sandbox.pod_status import State, pod_event, pod_status, references

GPUS_A_NODE = str(simulated_gpus.GPUS_A_NODE)
# A count has at most three digits, because the API server would rewrite 1000 as 1k.
_OFFER = re.compile(r"(nvidia\.com/(?:gpu|mig-)[-.\w]*)=(0|[1-9]\d?\d?)(?:/([1-9]\d?\d?))?\b")
# This maps an operand's init container to the app whose pod it waits for, if the node has such a pod.
_WAITS_FOR = {
    "driver-validation": "nvidia-driver-daemonset",
    "toolkit-validation": "nvidia-container-toolkit-daemonset",
}


class SimulatedKubelet:
    """One kubelet for all simulated nodes. It runs no container, but reports the status that a real one would."""

    def __init__(self, client: Client, layout: Layout | None = None, network: PodNetwork | None = None) -> None:
        """The kubelet serves container logs only if it is given a layout, and GPU metrics only with a network."""
        self._client, self._layout, self._network = client, layout, network
        self._endpoint: Manifest = {}
        """The part of a node's status that tells the API server where to ask for logs."""
        self._queue = WorkQueue("simulate a node", self._sync, workers=4)
        self._nodes = Cache(client, NODES, _node_facts, lambda name, *_: self._queue.add(name))
        self._pods = Cache(client, PODS, dict, self._on_pod)
        self._agents, self._mig = SimulatedHealthAgents(client), SimulatedMigNodes(client)
        self._dra, self._exporters = SimulatedDraPlugins(client), SimulatedExporters(client)
        self._pods_on: dict[str, dict[str, float]] = defaultdict(dict)
        """For each node, the key of each of its pods and the time at which the pod arrived."""

    async def run(self) -> None:
        if self._layout:
            port = (await serve_logs(self._layout.directory, self._log)).sockets[0].getsockname()[1]
            self._endpoint = {
                "addresses": [{"type": "InternalIP", "address": ADDRESS}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            }
        if self._network:
            await self._network.serve(self._answer_as_pod)
        await asyncio.gather(self._nodes.run(), self._pods.run(), self._queue.run())

    async def _answer_as_pod(self, key: str, port: int, path: str) -> Response:
        pod = self._pods.items.get(key)
        if (
            pod is None
            or not _is_ready(pod)
            or (node := self._nodes.items.get(name := pod["spec"]["nodeName"])) is None
        ):
            return REFUSED
        facts = ExporterNode(
            name,
            pods=[self._pods.items[other] for other in self._pods_on[name]],
            capacity={resource: int(total) for resource, (_, total) in node["gpus"].items() if total.isdecimal()},
            mig_layout=self._mig.managers[name].gpus if node["mig"] and name in self._mig.managers else None,
            fault=node["exporter_fault"],
        )
        return await self._exporters.answer(pod, facts, port, path)

    def _log(self, key: str, container: str, previous: bool) -> str:
        pod, name = self._pods.items.get(key), key.partition("/")[2]
        if pod is None or (node := self._nodes.items.get(pod["spec"].get("nodeName", ""))) is None:
            raise NoLog(f'pod "{name}" does not exist')
        statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
        status: Manifest = next((each for each in statuses if each["name"] == container), {})
        if previous and not status.get("restartCount"):
            raise NoLog(f'previous terminated container "{container}" in pod "{name}" not found')
        if status and not status["imageID"]:
            raise NoLog(f'container "{container}" in pod "{name}" is waiting to start')
        if container == "nvidia-mig-manager" and (manager := self._mig.managers.get(pod["spec"]["nodeName"])):
            return "\n".join(manager.log)
        return str(node["logs"].get(container, f"simulated: {container} does not run here\n"))

    def _on_pod(self, key: str, before: Manifest | None, after: Manifest | None) -> None:
        if node := (after or before or {})["spec"].get("nodeName"):
            if after:
                self._pods_on[node].setdefault(key, time.monotonic())
            else:
                self._pods_on[node].pop(key, None)
            self._queue.add(node)

    async def _sync(self, name: str) -> None:
        node = self._nodes.items.get(name)
        if node is None and self._pods_on[name] and await self._client.get(NODES, name):
            return  # The watch of nodes is behind that of pods, and will queue the node when it catches up.
        try:
            for key in list(self._pods_on[name]):
                if pod := self._pods.items.get(key):
                    await self._sync_pod(name, node, key, pod)
            pods = [self._pods.items[key] for key in self._pods_on[name]]
            await self._dra.sync(name, pods)
            if node:
                if written := await self._agents.sync(name, node["repair"], pods):
                    self._nodes.note(written)
                await self._sync_node(name, await self._with_mig(name, node, pods) if node["mig"] else node)
        except ApiError as error:
            if error.status != 404:
                raise
            self._queue.add_after(name, 0.05)

    async def _with_mig(self, name: str, node: Manifest, pods: list[Manifest]) -> Manifest:
        offers, written = await self._mig.sync(name, node["mig"], pods)
        if written:
            self._nodes.note(written)
        return node | {"offers": {key: (str(count), str(count)) for key, count in offers.items()}}

    async def _sync_pod(self, name: str, node: Manifest | None, key: str, pod: Manifest) -> None:
        metadata = pod["metadata"]
        # The pods of a deleted node are deleted at once; the real garbage collector would take a minute.
        if "deletionTimestamp" in metadata or node is None:
            await self._client.delete(PODS, pod, gracePeriodSeconds=0)
        elif pod["status"].get("phase") not in ("Succeeded", "Failed"):
            state = await self._missing_reference(name, node, pod) or self._state(name, node, key, pod)
            if pod["status"].get("message") != str(state):
                if event := pod_event(pod, state):
                    await self._client.create(EVENTS, event)
                patch = {"status": pod_status(pod, state)}
                if self._network and is_exporter(pod):
                    patch["status"] |= ADDRESS_STATUS
                self._pods.note(
                    await self._client.patch(PODS, metadata["name"], patch, metadata["namespace"], "status")
                )

    async def _missing_reference(self, name: str, node: Manifest, pod: Manifest) -> State | None:
        """Returns the state of a pod that refers to a missing object, or None.

        Only the fault `strict` turns this check on, since it costs a read for each pod, and most examples name Secrets
        that they lack.
        """
        for kind, wanted, state in (
            references(pod) if "strict" in node["faults"].values() and not _is_ready(pod) else ()
        ):
            if not await self._client.get(BY_KIND[kind], wanted, pod["metadata"]["namespace"]):
                self._queue.add_after(name, 0.5)
                return state
        return None

    def _state(self, name: str, node: Manifest, key: str, pod: Manifest) -> State:
        fault, detail = _fault(node, pod)
        if fault == "no-handler" and pod["spec"].get("runtimeClassName") and not _is_ready(pod):
            return State(fault)
        state = self._progress(name, node, key, pod)
        return State(state, detail if state == fault and state != "unpullable" else "")

    def _progress(self, name: str, node: Manifest, key: str, pod: Manifest) -> str:
        fault, seconds = _fault(node, pod)
        images = " ".join(each["image"] for each in pod["spec"]["containers"])
        if "unpullable" in images:
            return "unpullable"
        if "crashing" in images and pod["spec"]["restartPolicy"] != "Never":
            return "crashing"
        if fault in ("unready", "unpullable", "crashing"):
            return fault
        if _is_ready(pod):
            return "ready"
        if fault == "slow" and (left := self._pods_on[name][key] + float(seconds or 5) - time.monotonic()) > 0:
            self._queue.add_after(name, left)
            return "starting"
        needs = {_WAITS_FOR.get(each["name"]) for each in pod["spec"].get("initContainers", ())}
        if any(needs) and not node["has_driver"] and "nvidia-driver-daemonset" not in self._ready_apps(name):
            return "starting"
        present = {_app(self._pods.items[other]) for other in self._pods_on[name]}
        return "starting" if (needs & present) - self._ready_apps(name) else "ready"

    def _ready_apps(self, name: str) -> set[str]:
        pods = (self._pods.items[key] for key in self._pods_on[name])
        return {_app(pod) for pod in pods if _is_ready(pod)}

    async def _sync_node(self, name: str, node: Manifest) -> None:
        status: Manifest = {}
        if not node["has_conditions"]:
            status = {k: v for k, v in simulated_node(name)["status"].items() if k != "nodeInfo"}
        else:
            plugin = "nvidia-device-plugin-daemonset"
            offers = node["offers"] if plugin in self._ready_apps(name) else {}
            if (faulty := self._agents.withdrawn(name, node["repair"])) and WHOLE_GPU in offers:
                healthy, total = offers[WHOLE_GPU]
                offers = offers | {WHOLE_GPU: (str(max(0, int(healthy) - faulty)), total)}
            # With no plugin's pod on the node, resources that were patched in by hand stay.
            has_plugin = any(_app(self._pods.items[key]) == plugin for key in self._pods_on[name])
            withdrawn = {key: ("0", "0") for key in node["gpus"] if has_plugin or node["mig"] or key in node["offers"]}
            if node["gpus"] != (gpus := node["gpus"] | withdrawn | offers):
                sections = enumerate(("allocatable", "capacity"))
                status = {section: {key: counts[at] for key, counts in gpus.items()} for at, section in sections}
        # A healthy node gets its log endpoint in the same patch as its GPUs, which saves one write for each node.
        if status or (self._endpoint and not node["has_endpoint"] and (node["faults"] or node["logs"])):
            patch = {"status": status | self._endpoint}
            self._nodes.note(await self._client.patch(NODES, name, patch, subresource="status"))


def _node_facts(node: Manifest) -> Manifest:
    metadata, status = node["metadata"], node.get("status", {})
    annotations = metadata.get("annotations", {})
    return {
        "faults": {key.removeprefix(FAULT): value for key, value in annotations.items() if key.startswith(FAULT)},
        "logs": {key.removeprefix(LOG): value for key, value in annotations.items() if key.startswith(LOG)},
        "repair": {key: annotations[key] for key in READ_ANNOTATIONS if key in annotations},
        "mig": mig_facts(node),
        "exporter_fault": annotations.get(EXPORTER_FAULT, ""),
        "has_endpoint": any(each["address"] == ADDRESS for each in status.get("addresses", ())),
        "has_conditions": bool(status.get("conditions")),
        # A node that is in no driver pool is taken to have a driver on its host.
        "has_driver": "gpuop.io/driver-pool" not in metadata.get("labels", {}),
        # "gpus" and "offers" both map each resource to its number of healthy devices and its total.
        "gpus": {
            key: (status.get("allocatable", {}).get(key, "0"), count)
            for key, count in status.get("capacity", {}).items()
            if key.startswith(GPU_RESOURCES)
        },
        "offers": {
            key: (healthy, count or healthy)
            for key, healthy, count in _OFFER.findall(annotations.get(OFFERS, f"nvidia.com/gpu={GPUS_A_NODE}"))
        },
    }


def _fault(node: Manifest, pod: Manifest) -> tuple[str, str]:
    fault, _, detail = node["faults"].get(_app(pod), node["faults"].get("all", "")).partition(":")
    return fault, detail


def _app(pod: Manifest) -> str:
    labels = pod["metadata"].get("labels", {})
    is_driver = labels.get("app.kubernetes.io/component") == "nvidia-driver"
    return "nvidia-driver-daemonset" if is_driver else str(labels.get("app", ""))


def _is_ready(pod: Manifest) -> bool:
    return bool(pod["status"].get("message") == "simulated: ready" and "deletionTimestamp" not in pod["metadata"])
