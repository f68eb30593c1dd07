"""Tests `gpuop adopt`, and the operator's restraint before it, on a cluster set up as NVIDIA's operator leaves it."""

import asyncio

import pytest

from gpuop.base import names
from gpuop.commands.install.adopt import Adoption
from gpuop.kube.client import Client
from gpuop.maintenance.protection.daemonsets import NEVER_EVICTED
from gpuop.sandbox.admin import wait_for
from gpuop.sandbox.operator_process import kubeconfig_for
from tests import nvidia_operator
from tests.chart.helm import CHART, helm, output_of
from tests.cluster import POLICY
from tests.commands.install.harness import way_back
from tests.commands.node.harness import jobs_left, start_job
from tests.helpers import DRIVER, PLUGIN, TOOLKIT, config_map, container, gpuop, node, policy

pytestmark = pytest.mark.long

DRIVERS = "app.kubernetes.io/component=nvidia-driver"
MPS = "nvidia-device-plugin-mps-control-daemon"
AUTOMATIC = {"upgradePolicy": {"autoUpgrade": True}}


def adopt(cluster, *flags):
    return gpuop("adopt", "--kubeconfig", cluster.layout.kubeconfig, *flags)


def driver_uids(cluster):
    return {pod["metadata"]["uid"] for pod in cluster.all("Pod", DRIVERS) if pod["status"].get("phase") == "Running"}


def driver_daemonsets(cluster):
    return {each["metadata"]["uid"] for each in cluster.all("DaemonSet", f"{names.OPERAND}=driver")}


def adopt_with_an_interruption_after_every_step(cluster):
    async def one_more_step(done):
        async with Client(names.FIELD_MANAGER, cluster.layout.kubeconfig) as client:
            async for step in Adoption(client, "gpu-operator", "gpuop", {}).steps():
                await step.run()
                if step.text not in done:
                    return step.text
        return None

    done = []
    while text := asyncio.run(one_more_step(done)):
        done.append(text)
    return done


def test_a_cluster_moves_to_our_chart_with_no_driver_restarted(cluster):
    cluster.revoke_access()
    for manifest in (nvidia_operator.gpu_node("gpu-0"), nvidia_operator.gpu_node("gpu-1", "ubuntu", "22.04")):
        cluster.create(manifest)
    nvidia_operator.install_release(cluster, {"driver": {"version": nvidia_operator.VERSION} | AUTOMATIC})
    nvidia_operator.run_operands(cluster)
    drivers, policy_uid = driver_uids(cluster), cluster.get("ClusterPolicy", POLICY)["metadata"]["uid"]

    def written():
        return [
            each | {"status": None, "metadata": each["metadata"]["annotations"]} for each in cluster.all("DaemonSet")
        ], cluster.all("ClusterPolicy")

    before = written()
    shown = adopt(cluster)
    assert ("keep its pods" in shown.stdout, "add --yes" in shown.stderr) == (True, True)
    assert written() == before
    assert len(adopt_with_an_interruption_after_every_step(cluster)) > 10
    assert "Nothing of NVIDIA's" in adopt(cluster, "--yes").stderr

    # The values set no driver version, and gpuop's default is another.
    release = {"kubeconfig": cluster.layout.kubeconfig, "values": {"nfd": {"enabled": False}}}
    output_of(helm(cluster.directory, "install", "gpuop", CHART, "-n", cluster.namespace, **release))
    output_of(helm(cluster.directory, "uninstall", "old", "-n", cluster.namespace, **release))
    cluster.operator_kubeconfig = kubeconfig_for(cluster, "gpu-operator")
    trail = cluster.trail()
    cluster.start_operator()
    cluster.wait_for_status(state="ready", ready=2, reasons=[])
    assert (driver_uids(cluster), cluster.get("ClusterPolicy", POLICY)["metadata"]["uid"]) == (drivers, policy_uid)
    # The one write to each driver pod adds the toleration that protects it, which restarts nothing.
    pods = cluster.all("Pod", DRIVERS)
    assert sorted((write.verb, write.name) for write in trail.writes() if write.resource.startswith("pods")) == [
        ("patch", pod["metadata"]["name"]) for pod in pods
    ]
    assert all(NEVER_EVICTED in pod["spec"]["tolerations"] for pod in pods)
    left = {each["metadata"]["name"] for each in cluster.all("ConfigMap")}
    assert left & {"sharing", "old-node-feature-discovery-conf", "cleanup-crd"} == {"sharing"}
    assert (cluster.get("DaemonSet", TOOLKIT), "their" in str(cluster.get("DaemonSet", PLUGIN)["spec"])) == (
        None,
        False,
    )

    cluster.patch("ClusterPolicy", POLICY, {"spec": {"driver": {"version": "580"}}})
    cluster.wait_for_status(state="ready")
    assert {container(pod["spec"])["image"][-15:] for pod in cluster.all("Pod", DRIVERS)} == {
        "580-ubuntu22.04",
        "580-ubuntu24.04",
    }
    output_of(helm(cluster.directory, "uninstall", "gpuop", "--no-hooks", "-n", cluster.namespace, **release))


def test_our_operator_stands_still_until_the_pods_of_an_nvidia_driver_are_adopted(cluster):
    cluster.create(nvidia_operator.gpu_node("gpu-0"))
    cluster.create(policy({"driver": {"useNvidiaDriverCRD": True}}))
    spec = {"default": True, "version": nvidia_operator.VERSION}
    resource = {
        "apiVersion": "nvidia.com/v1alpha1",
        "kind": "NVIDIADriver",
        "metadata": {"name": "default"},
        "spec": spec,
    }
    nvidia_operator.run_operands(cluster, cluster.create(resource), other_pods=0)
    drivers, trail = driver_uids(cluster), cluster.trail()
    cluster.start_operator()
    cluster.wait_for_status(state="notReady", reasons=["NotAdopted"])
    cluster.wait_for_event("NotAdopted")
    assert {write.resource for write in trail.writes()} == {"clusterpolicies/status", "events"}

    cluster.label("gpu-0", {names.UPGRADE_STATE: "drain-required"})
    refused = adopt(cluster, "--yes")
    assert (refused.returncode, refused.stdout, "drain-required" in refused.stderr) == (1, "", True)
    cluster.label("gpu-0", {names.UPGRADE_STATE: "upgrade-done"})
    assert adopt(cluster, "--yes").returncode == 0
    cluster.wait_for_status(state="ready", ready=1, reasons=[])
    assert driver_uids(cluster) == drivers


def test_a_driver_pod_that_nobody_adopted_is_left_running(cluster):
    cluster.create(nvidia_operator.gpu_node("gpu-0"))
    cluster.create(policy({"driver": AUTOMATIC}))
    nvidia_operator.run_operands(cluster, other_pods=0)
    drivers = driver_uids(cluster)
    for each in cluster.all("DaemonSet"):
        cluster.delete(each, propagationPolicy="Orphan")
    wait_for(lambda: not cluster.all("DaemonSet"), "their DaemonSets to go")
    cluster.start_operator()
    cluster.wait_for_status(state="notReady", reasons=["ForeignDriver"])
    cluster.set_spec({"driver": AUTOMATIC | {"version": "580"}})
    cluster.writes_during()
    assert (driver_uids(cluster), cluster.get("Node", "gpu-0")["spec"].get("unschedulable")) == (drivers, None)
    for each in cluster.pods():
        if names.OPERAND not in each["metadata"]["labels"]:
            cluster.delete(each)
    cluster.wait_for_status(state="ready")


@pytest.mark.parametrize("flags", [(), ("--leader-elect",)])
def test_nothing_is_written_while_nvidias_operator_holds_the_lease(cluster, flags):
    for manifest in (node(), policy()):
        cluster.create(manifest)
    nvidia_operator.renew_lease(cluster)
    trail = cluster.trail()
    operator = cluster.start_operator(*flags, until="waiting for the Lease")
    for _ in range(3):
        cluster.writes_during(lambda: nvidia_operator.renew_lease(cluster))
    assert trail.writes() == []
    cluster.wait_for_status(state="ready")
    wait_for(lambda: nvidia_operator.renew_lease(cluster) or operator.process.poll() == 1, "ours to give way")


def test_neither_uninstall_nor_a_careless_adopt_harms_what_is_still_nvidias(cluster):
    cluster.create(nvidia_operator.gpu_node("gpu-0"))
    cluster.revoke_access()
    nvidia_operator.install_release(cluster, {"driver": {"version": nvidia_operator.VERSION}})
    nvidia_operator.run_operands(cluster)
    drivers = driver_uids(cluster)
    assert "give --release another name" in adopt(cluster, "--yes", "--release", "old").stderr

    # Leave the status that gpuop's operator writes when it refuses a policy, then the mark of an interrupted adoption.
    cluster.patch("ClusterPolicy", POLICY, {"status": {"observedGeneration": 1}}, "status")
    flags = ("--kubeconfig", cluster.layout.kubeconfig, "-n", cluster.namespace, "--yes", "--delete-crds")
    done = gpuop("uninstall", *flags)
    assert "leaving the policies" in done.stdout + done.stderr
    cluster.patch("ClusterPolicy", POLICY, {"metadata": {"annotations": {names.ADOPTING: "true"}}})
    cluster.label("gpu-0", {names.UPGRADE_STATE: "validation-required"})
    assert "gpu-0 is in the state validation-required" in adopt(cluster, "--yes").stderr
    assert driver_uids(cluster) == drivers


def run_nvidias_mps_daemon(cluster):
    cluster.create(nvidia_operator.gpu_node("gpu-0", **{names.MPS_CAPABLE: "true"}))
    sharing = "{version: v1, sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}}"
    cluster.create(config_map("sharing", {"mps": sharing}))
    plugin = {"config": {"name": "sharing", "default": "mps"}}
    owner = cluster.create(policy({"driver": {"version": nvidia_operator.VERSION}, "devicePlugin": plugin}))
    cluster.create(
        nvidia_operator.daemonset(owner, MPS, "device-plugin", "theirs", selector={names.MPS_CAPABLE: "true"})
    )
    nvidia_operator.run_operands(cluster)


def test_an_adopted_mps_daemon_is_replaced_only_once_its_clients_have_gone(cluster):
    run_nvidias_mps_daemon(cluster)
    start_job(cluster, "client")
    (theirs,) = cluster.pods(MPS)
    assert adopt(cluster, "--yes", "-n", cluster.namespace).returncode == 0
    cluster.start_operator()
    cluster.problem("ChangeWaiting")
    assert theirs["metadata"]["uid"] in cluster.pod_uids()
    cluster.delete(cluster.get("Pod", "client"))
    cluster.wait_for_status(state="ready", ready=1, reasons=[])
    assert theirs["metadata"]["uid"] not in cluster.pod_uids()


def test_mps_daemons_that_start_between_the_takeover_and_the_operator_are_replaced_too(cluster):
    run_nvidias_mps_daemon(cluster)
    assert adopt(cluster, "--yes", "-n", cluster.namespace).returncode == 0
    (first,) = cluster.pods(MPS)
    cluster.delete(first)
    cluster.create(nvidia_operator.gpu_node("gpu-1", **{names.MPS_CAPABLE: "true"}))

    def images():
        later = [pod for pod in cluster.pods(MPS) if pod["metadata"]["uid"] != first["metadata"]["uid"]]
        return [pod["spec"]["containers"][0]["image"] for pod in later]

    wait_for(lambda: images() == ["theirs", "theirs"], "two more daemons from NVIDIA's template")
    cluster.start_operator()
    cluster.wait_for_status(state="ready", ready=2, reasons=[])
    assert len(images()) == 2
    assert "theirs" not in images()


def test_the_way_back_to_nvidias_operator_restarts_no_driver(cluster):
    operator = cluster.install(None, [nvidia_operator.gpu_node("gpu-0", **{names.MPS_CAPABLE: "true"})])
    start_job(cluster, "train")
    drivers = driver_uids(cluster)
    before = driver_daemonsets(cluster)
    assert cluster.pods(MPS)
    # With step 1 skipped, the operator puts the driver's DaemonSet back, and the later commands must spare it.
    orphan, *others = way_back(cluster, 2)
    cluster.kubectl(*orphan, "--wait=false")
    wait_for(lambda: driver_daemonsets(cluster) - before, "the operator to recreate the DaemonSet")
    operator.stop()
    for command in others:
        cluster.kubectl(*command)
    assert driver_daemonsets(cluster)
    cluster.kubectl(*orphan)

    owner = cluster.get("ClusterPolicy", POLICY)
    cluster.create(nvidia_operator.daemonset(owner, DRIVER, "driver", "theirs", driver=True))
    wait_for(lambda: cluster.get("DaemonSet", DRIVER)["status"]["numberReady"] == 1, "their DaemonSet to adopt the pod")
    wait_for(lambda: len(cluster.all("Pod", names.OPERAND)) == 1, "our other operands to go")
    assert (driver_uids(cluster), jobs_left(cluster)) == (drivers, {"train"})
