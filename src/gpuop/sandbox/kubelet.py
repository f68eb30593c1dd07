"""One simulated kubelet for all nodes. It runs no container: it reports what a real one would."""

import asyncio
import time
from collections import defaultdict
from datetime import UTC, datetime

from gpuop.kube.cache import Cache
from gpuop.kube.client import Client
from gpuop.kube.errors import ApiError
from gpuop.kube.queue import WorkQueue
from gpuop.kube.resources import NODES, PODS
from gpuop.model.names import TIME_FORMAT, Manifest
from gpuop.sandbox.layout import Layout
from gpuop.sandbox.log_server import ADDRESS, NoLog, serve_logs
from gpuop.sandbox.nodes import FAULT, LOG, simulated_node

GPUS_A_NODE = "8"
# The pod that each of the operands' init containers waits for, where the node has such a pod.
_WAITS_FOR = {
    "driver-validation": "nvidia-driver-daemonset",
    "toolkit-validation": "nvidia-container-toolkit-daemonset",
}
_WAITING_REASON = {"unpullable": "ImagePullBackOff", "crashing": "CrashLoopBackOff"}


class SimulatedKubelet:
    def __init__(self, client: Client, layout: Layout | None = None) -> None:
        """Without a layout it serves no logs."""
        self._client, self._layout = client, layout
        self._endpoint: Manifest = {}
        """The part of a node's status that tells the API server where to ask for logs."""
        self._queue = WorkQueue("simulate a node", self._sync, workers=4)
        self._nodes = Cache(client, NODES, _node_facts, lambda name, *_: self._queue.add(name))
        self._pods = Cache(client, PODS, dict, self._on_pod)
        self._pods_on: dict[str, dict[str, float]] = defaultdict(dict)
        """By node, each pod's key and when it arrived."""

    async def run(self) -> None:
        if self._layout:
            port = (await serve_logs(self._layout.directory, self._log)).sockets[0].getsockname()[1]
            self._endpoint = {
                "addresses": [{"type": "InternalIP", "address": ADDRESS}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            }
        await asyncio.gather(self._nodes.run(), self._pods.run(), self._queue.run())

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
        try:
            for key in list(self._pods_on[name]):
                if pod := self._pods.items.get(key):
                    await self._sync_pod(name, node, key, pod)
            if node:
                await self._sync_node(name, node)
        except ApiError as error:
            if error.status != 404:
                raise
            self._queue.add_after(name, 0.05)

    async def _sync_pod(self, name: str, node: Manifest | None, key: str, pod: Manifest) -> None:
        metadata = pod["metadata"]
        # The pods of a deleted node go at once; the real collector would take a minute.
        if "deletionTimestamp" in metadata or (node is None and self._nodes.synced.is_set()):
            await self._client.delete(PODS, pod, gracePeriodSeconds=0)
        elif node and pod["status"].get("phase") not in ("Succeeded", "Failed"):
            state = self._state(name, node, key, pod)
            if pod["status"].get("message") != f"simulated: {state}":
                patch = {"status": _pod_status(pod, state)}
                self._pods.note(
                    await self._client.patch(PODS, metadata["name"], patch, metadata["namespace"], "status")
                )

    def _state(self, name: str, node: Manifest, key: str, pod: Manifest) -> str:
        faults = node["faults"]
        fault, _, seconds = faults.get(_app(pod), faults.get("all", "")).partition(":")
        images = " ".join(each["image"] for each in pod["spec"]["containers"])
        if "unpullable" in images:
            return "unpullable"
        if "crashing" in images and pod["spec"]["restartPolicy"] != "Never":
            return "crashing"
        if fault in ("unready", *_WAITING_REASON):
            return str(fault)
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
        elif node["gpus"] != (
            gpus := GPUS_A_NODE if "nvidia-device-plugin-daemonset" in self._ready_apps(name) else "0"
        ):
            status = {section: {"nvidia.com/gpu": gpus} for section in ("capacity", "allocatable")}
        # A healthy node gets its endpoint with its GPUs, which saves a write for each of thousands.
        if status or (self._endpoint and not node["has_endpoint"] and (node["faults"] or node["logs"])):
            patch = {"status": status | self._endpoint}
            self._nodes.note(await self._client.patch(NODES, name, patch, subresource="status"))


def _node_facts(node: Manifest) -> Manifest:
    metadata, status = node["metadata"], node.get("status", {})
    annotations = metadata.get("annotations", {})
    return {
        "faults": {key.removeprefix(FAULT): value for key, value in annotations.items() if key.startswith(FAULT)},
        "logs": {key.removeprefix(LOG): value for key, value in annotations.items() if key.startswith(LOG)},
        "has_endpoint": any(each["address"] == ADDRESS for each in status.get("addresses", ())),
        "has_conditions": bool(status.get("conditions")),
        # A node that is in no driver pool is taken to have a driver on its host.
        "has_driver": "gpuop.io/driver-pool" not in metadata.get("labels", {}),
        "gpus": status.get("capacity", {}).get("nvidia.com/gpu", "0"),
    }


def _app(pod: Manifest) -> str:
    labels = pod["metadata"].get("labels", {})
    is_driver = labels.get("app.kubernetes.io/component") == "nvidia-driver"
    return "nvidia-driver-daemonset" if is_driver else str(labels.get("app", ""))


def _is_ready(pod: Manifest) -> bool:
    return bool(pod["status"].get("message") == "simulated: ready" and "deletionTimestamp" not in pod["metadata"])


def _pod_status(pod: Manifest, state: str) -> Manifest:
    now, ready, running = (datetime.now(UTC).strftime(TIME_FORMAT), state == "ready", state in ("ready", "unready"))
    waiting = {"waiting": {"reason": _WAITING_REASON.get(state, "PodInitializing")}}
    named = [each for each in pod["spec"]["containers"] if state == "unpullable" and state in each["image"]]
    containers = [
        {
            "name": container["name"],
            "image": container["image"],
            "imageID": "" if state in ("starting", "unpullable") else "simulated",
            "ready": ready,
            "started": ready,
            "restartCount": 11 * (state == "crashing"),
            "state": {"running": {"startedAt": now}} if running else waiting,
        }
        for container in named or pod["spec"]["containers"]
    ]
    conditions = {"PodScheduled": True, "Initialized": state != "starting", "ContainersReady": ready, "Ready": ready}
    is_job = any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", ()))
    return {
        "phase": "Succeeded" if is_job and ready else "Running" if running or state == "crashing" else "Pending",
        "message": f"simulated: {state}",
        "startTime": pod["status"].get("startTime", now),
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": now} for kind, holds in conditions.items()
        ],
        "containerStatuses": containers,
    }
