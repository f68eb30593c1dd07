"""Tests the operator when the API server goes away and comes back."""

import asyncio
import json
import subprocess
import time
import urllib.error

import pytest

from gpuop.kube.client import Client
from gpuop.kube.racing import first_result
from gpuop.sandbox import tools
from gpuop.sandbox.admin import wait_for
from gpuop.sandbox.kubelet import SimulatedKubelet
from tests.faults.proxy import Fault
from tests.helpers import node
from tests.maintenance.test_upgrades import job

pytestmark = pytest.mark.long

A_MINUTE = 60
NODES = "/api/v1/nodes"


def compact_etcd(layout):
    def etcdctl(*arguments):
        command = [tools.install() / "etcdctl", f"--endpoints={layout.etcd_url.read_text()}", *arguments]
        return subprocess.run(command, check=True, capture_output=True).stdout

    etcdctl("compact", str(json.loads(etcdctl("get", "none", "-w", "json"))["header"]["revision"]))


def falls_silent(proxy):
    proxy.break_watches(Fault.SWALLOWED, NODES)
    return proxy.hits(Fault.SWALLOWED)


def test_a_restart_in_mid_install_costs_the_leader_its_lease_and_its_successor_waits(story, undisturbed):
    story.begin()
    leader = story.start_operator("--leader-elect", until="wrote an object")
    with story.api_server_stopped():
        assert leader.process.wait(timeout=40) == 1
        assert "lost the Lease" in leader.entries()[-1]["msg"]
        # Restart the operator, as the kubelet would.
        successor = story.start_operator("--leader-elect", until="waiting for the API server")
        assert successor.fetch("health", "/healthz") == "ok\n"
        with pytest.raises(urllib.error.HTTPError, match="503"):
            successor.fetch("health", "/readyz")
    story.wait_for_status(state="ready", ready=2)
    story.change()
    story.ends_like(undisturbed.changed)
    assert successor.fetch("health", "/readyz") == "ok\n"


@pytest.mark.timeout(300)
def test_a_minute_away_with_silent_watches_etcd_compacted_and_a_node_deleted_in_the_gap(story, undisturbed, proxy):
    """These faults share one test, because each of them is mostly waiting."""
    operator = story.installed(through=proxy)
    wait_for(lambda: story.label("stays", {"touched": str(time.time())}) or falls_silent(proxy), "a silent watch")
    story.label("stays", {"touched": None})
    proxy.cut_off()
    story.change()
    began = time.monotonic()
    # A running server would serve the gap from its own memory.
    with story.api_server_stopped():
        compact_etcd(story.layout)
        assert "timed out" in operator.wait_for_entry("watch failed", kind="Node")["error"]
        time.sleep(max(0, began + A_MINUTE - time.monotonic()))
        assert operator.fetch("health", "/healthz") == "ok\n"
        assert 3 < sum(each.path.endswith("/services") for each in proxy.hits(Fault.DROPPED)) < 40
        proxy.mend()
    story.ends_like(undisturbed.changed)
    assert any(each.code == 410 for each in proxy.requests if each.path == NODES)


def test_the_simulated_kubelet_keeps_the_pods_of_a_node_that_its_watch_has_not_shown_yet(story, proxy):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    story.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "kubelet"}})
    story.apply(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "second-kubelet"},
            "roleRef": role,
            "subjects": [{"kind": "ServiceAccount", "name": "kubelet", "namespace": story.namespace}],
        }
    )
    kubeconfig = story.kubeconfig_through(proxy, story.token_for("kubelet"))
    proxy.blind_to(NODES)

    def join():
        wait_for(lambda: proxy.hits(Fault.DROPPED), "its watch of nodes to fail")
        story.create(node("joins"))
        wait_for(lambda: story.get("ServiceAccount", "default"), "the account that owns the job")
        job(story, "job", "joins")
        wait_for(lambda: any(each.path.endswith(("/joins", "/job")) and each.code for each in proxy.requests), "a step")

    async def run_beside():
        async with Client("test", kubeconfig) as client:
            await first_result(SimulatedKubelet(client).run(), asyncio.to_thread(join))

    asyncio.run(run_beside())
    assert story.get("Pod", "job")
