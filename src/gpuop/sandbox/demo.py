"""The guided run. Every figure in it is read from the cluster, and a step that does not hold fails it."""

import time
from collections import Counter
from datetime import UTC, datetime
from importlib.resources import files

from rich.console import Console
from rich.table import Table

from gpuop.model import names
from gpuop.model.names import Manifest
from gpuop.model.yaml_text import load_documents
from gpuop.sandbox.admin import Admin, wait_for
from gpuop.sandbox.errors import SandboxError
from gpuop.sandbox.lifecycle import sandbox
from gpuop.sandbox.nodes import mixed_fleet
from gpuop.sandbox.operator_process import OperatorProcess, grant_access, operator_writes

_POLICY = "cluster-policy"
_DRIVER = "nvidia-driver-daemonset"
_BROKEN_NODE = "gpu-sles"
_QUIET_SECONDS = 6


def run_demo(console: Console) -> None:
    console.print("1. Starting a real Kubernetes control plane. Only the nodes are simulated.", style="bold")
    with sandbox() as layout, Admin(layout, names.DEFAULT_NAMESPACE) as admin:
        kubeconfig = grant_access(admin)
        with OperatorProcess(kubeconfig, admin.namespace, layout.log("operator"), "--leader-elect") as operator:
            operator.wait_for_entry("caches synced")
            demo = _Demo(console, admin)
            demo.install()
            demo.show_drivers()
            demo.break_a_node()
            demo.edit_by_hand()
    console.print("Done, and the sandbox is gone. For one to play with: gpuop sandbox up", style="bold")


class _Demo:
    def __init__(self, console: Console, admin: Admin) -> None:
        self._console, self._admin = console, admin
        self._last_progress = ""

    def _step(self, title: str) -> None:
        self._console.print(f"\n{title}", style="bold")

    def _say(self, text: str) -> None:
        self._console.print(f"   {text}")

    def _wait_for_policy(self, state: str, ready_nodes: int) -> Manifest:
        def reached() -> Manifest | None:
            status: Manifest = (self._admin.get("ClusterPolicy", _POLICY) or {}).get("status", {})
            counts = status.get("gpuNodes", {})
            progress = f"policy {status.get('state')}: {counts.get('ready')} of {counts.get('total')} GPU nodes ready"
            if counts.get("total") and progress != self._last_progress:
                self._say(progress)
                self._last_progress = progress
            return status if (status.get("state"), counts.get("ready")) == (state, ready_nodes) else None

        return wait_for(reached, f"the policy to be {state}")

    def install(self) -> None:
        self._step("2. One policy for an air-gapped cluster. Then the nodes join.")
        admin, trail = self._admin, operator_writes(self._admin)
        for manifest in load_documents(files("gpuop.sandbox").joinpath("demo.yaml").read_bytes(), "demo.yaml"):
            admin.create(manifest)
        for manifest in mixed_fleet():
            node = admin.create(manifest)
            info = node["status"]["nodeInfo"]
            self._say(f"{node['metadata']['name']:<10} joined: {info['osImage']}, {info['containerRuntimeVersion']}")
        self._wait_for_policy("ready", ready_nodes=4)
        written = Counter(write.resource for write in trail.writes())
        labelled = len(admin.all("Node", f"{names.GPU_PRESENT}=true"))
        self._say(f"audit log: {written.total()} writes so far, {written['nodes']} of them for {labelled} GPU nodes")

    def show_drivers(self) -> None:
        self._step("3. Each node runs the driver for its own OS, with its own repository path.")
        table = Table("node", "driver image tag", "repository file", box=None, padding=(0, 0, 0, 3))
        for pod in sorted(self._admin.all("Pod", f"app={_DRIVER}"), key=lambda pod: pod["spec"]["nodeName"]):
            container = pod["spec"]["containers"][0]
            repos = [mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "repo-config"]
            table.add_row(pod["spec"]["nodeName"], container["image"].rpartition(":")[2], " ".join(repos))
        self._console.print(table)

    def break_a_node(self) -> None:
        self._step(f"4. The driver on {_BROKEN_NODE} breaks. The operator says so once, then is silent.")
        admin, reported = self._admin, operator_writes(self._admin)
        admin.set_fault(_BROKEN_NODE, "crashing", _DRIVER)
        for problem in self._wait_for_policy("notReady", ready_nodes=3)["problems"]:
            self._say(f"{', '.join(problem.get('nodes', ()))}: {problem['cause']}\n   {problem['cure']}")
        wait_for(lambda: sum(write.resource == "events" for write in reported.writes()) >= 2, "its events")

        trail, began, heartbeats = operator_writes(admin), time.monotonic(), 0
        while time.monotonic() - began < _QUIET_SECONDS:
            for node in admin.all("Node"):
                now = datetime.now(UTC).strftime(names.TIME_FORMAT)
                beat = [{"op": "add", "path": "/status/conditions/0/lastHeartbeatTime", "value": now}]
                admin.patch("Node", node["metadata"]["name"], beat, "status")
                heartbeats += 1
            time.sleep(1)
        writes = trail.writes()
        self._say(
            f"audit log: {len(writes)} writes in {time.monotonic() - began:.0f} s and {heartbeats} node heartbeats"
        )
        if writes:
            raise SandboxError(f"the operator should have been silent, but wrote {writes}")
        admin.set_fault(_BROKEN_NODE, None, _DRIVER)
        self._say(f"{_BROKEN_NODE} is mended")
        self._wait_for_policy("ready", ready_nodes=4)

    def edit_by_hand(self) -> None:
        self._step("5. Someone edits a DaemonSet's image by hand.")
        admin, name = self._admin, f"{_DRIVER}-rhel8-crio"

        def image_of(daemonset: Manifest | None) -> str:
            return str(daemonset["spec"]["template"]["spec"]["containers"][0]["image"]) if daemonset else ""

        right = image_of(admin.get("DaemonSet", name))
        edit = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "wrong:latest"}]
        self._say(f"{name} now has {image_of(admin.patch('DaemonSet', name, edit))}")
        began = time.monotonic()
        wait_for(lambda: image_of(admin.get("DaemonSet", name)) == right, "the repair")
        self._say(f"back to {right} after {time.monotonic() - began:.2f} s")
