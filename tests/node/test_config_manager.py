"""Tests that config-manager installs the right config and signals the program that reads it."""

import shutil
import signal
import subprocess
from itertools import count
from pathlib import Path

import pytest
import yaml

from gpuop.base import names
from gpuop.operands.access import READ, account, rule
from gpuop.sandbox.admin import wait_for
from gpuop.sandbox.credentials import cluster_of, write_kubeconfig
from tests.faults.proxy import Fault, Proxy, Refusal
from tests.helpers import PLUGIN, Rendered, env
from tests.helpers import node as node_manifest
from tests.node.harness import sharing

TWO, FOUR = (yaml.safe_dump(sharing("timeSlicing", replicas)) for replicas in (2, 4))
_generations = count()


def mount_config_map(node, data):
    """Writes a ConfigMap's files as the kubelet does: the keys are links through `..data`, which is swapped."""
    directory, generation = node.root / "available-configs", f"..{next(_generations)}"
    for key, content in data.items():
        node.write(f"available-configs/{generation}/{key}", content)
    (directory / "..data_tmp").symlink_to(generation)
    (directory / "..data_tmp").replace(directory / "..data")
    for link in directory.glob("[!.]*"):
        if link.name not in data:
            link.unlink()
    for key in data:
        if not (directory / key).is_symlink():
            (directory / key).symlink_to(f"..data/{key}")


def manager(node, cluster, name="config-manager", programs="native", **changes):
    """Starts config-manager with the environment that the operator gives the container `name`."""
    spec = {"devicePlugin": {"config": {"name": "sharing"}}, "nodePrograms": programs}
    rendered = Rendered(spec, config_maps={"sharing": {}}, environment={"GPUOP_IMAGE": "gpuop:1"})
    given = env(rendered.pod(PLUGIN), name)
    here = {"NODE_NAME": "gpu-0", "KUBECONFIG": str(cluster.layout.kubeconfig)}
    return node.run("config-manager", **given | here | changes)


def share_process(node, process):
    """Adds the process to the simulated node's /proc, which like a pod's shows only some processes."""
    (node.root / f"proc/{process.pid}").symlink_to(f"/proc/{process.pid}")


def installed(node):
    return (node.root / "config/config.yaml").read_text()


def test_a_plugin_follows_the_label_and_the_config_map_and_never_sees_a_bad_file(boot, cluster):
    node = boot("t4-pair")
    cluster.create(node_manifest(labels={names.PLUGIN_CONFIG: "two"}))
    mount_config_map(node, {"two": TWO, "four": FOUR})
    assert manager(node, cluster, "config-manager-init", DEFAULT_CONFIG="four").wait() == 0
    plugin = node.plugin(None, offers={"gpu": 4}, CONFIG_FILE="/config/config.yaml")
    share_process(node, plugin.process)
    sidecar = manager(node, cluster)

    cluster.label("gpu-0", {names.PLUGIN_CONFIG: "four"})
    node.kubelet.wait_for({"gpu": 8})
    mount_config_map(node, {"two": TWO, "four": FOUR.replace("4", "many")})
    sidecar.wait_to_say("/available-configs/four:5: sharing.timeSlicing.resources[0].replicas")
    assert installed(node) == FOUR
    mount_config_map(node, {"two": TWO})
    sidecar.wait_to_say("names the config 'four', which does not exist; the configs are: two")
    mount_config_map(node, {"two": TWO, "four": FOUR.replace("4", "5")})
    node.kubelet.wait_for({"gpu": 10})
    cluster.label("gpu-0", {names.PLUGIN_CONFIG: None})
    node.kubelet.wait_for({"gpu": 2})
    assert (node.kubelet.history(), sidecar.stop()) == ([4, 8, 10, 2], 0)
    assert (sidecar.said("signalled"), plugin.said("keeping")) == (3, 0)


def test_a_signal_stays_pending_until_a_binary_that_handles_it_appears(boot, cluster):
    node = boot("none")
    cluster.create(node_manifest())
    mount_config_map(node, {"only": TWO})
    shutil.copy("/bin/sh", node.root / "mps-control-daemon")
    script = 'read -r _; trap "echo told; exit" HUP; while :; do sleep 0.05; done'
    with subprocess.Popen(
        [node.root / "mps-control-daemon", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as target:
        try:
            share_process(node, target)
            settings = {"FALLBACK_STRATEGIES": "named,single", "PROCESS_TO_SIGNAL": "/usr/bin/mps-control-daemon"}
            first = manager(node, cluster, **settings)
            first.wait_to_say("takes the signal yet")
            first.stop(signal.SIGKILL)
            manager(node, cluster, **settings)
            assert target.communicate(b"\n", timeout=30)[0] == b"told\n"
        finally:
            target.kill()
    assert installed(node) == TWO


@pytest.mark.parametrize("label", ["absent", "broken"])
def test_the_init_container_fails_only_when_there_is_no_config_to_keep(boot, cluster, label):
    node = boot("none")
    cluster.create(node_manifest(labels={names.PLUGIN_CONFIG: label}))
    mount_config_map(node, {"broken": "[", "two": TWO})
    failed = manager(node, cluster, "config-manager-init")
    assert (failed.wait(), failed.said(label)) == (1, 1)
    node.write("config/config.yaml", FOUR)
    assert (manager(node, cluster, "config-manager-init").wait(), installed(node)) == (0, FOUR)


def test_a_dangling_link_from_nvidias_config_manager_is_replaced(boot, cluster):
    node = boot("none")
    cluster.create(node_manifest(labels={names.PLUGIN_CONFIG: "two"}))
    mount_config_map(node, {"two": TWO})
    (node.root / "config").mkdir()
    (node.root / "config/config.yaml").symlink_to(node.root / "available-configs/gone")
    assert (manager(node, cluster, "config-manager-init").wait(), installed(node)) == (0, TWO)


def test_nvidias_programs_start_with_the_labelled_config_and_are_signalled_only_for_another(boot, cluster):
    node, tegra = boot("none"), "flags: {deviceDiscoveryStrategy: tegra}"
    cluster.create(node_manifest(labels={names.PLUGIN_CONFIG: "two"}))
    mount_config_map(node, {"two": TWO, "four": FOUR})
    assert manager(node, cluster, "config-manager-init", "nvidia", FALLBACK_STRATEGIES="named").wait() == 0
    assert installed(node) == TWO
    shutil.copy("/bin/sh", node.root / "nvidia-device-plugin")
    script = f'trap "cat {node.root}/config/config.yaml; exit" HUP; echo ready; while :; do sleep 0.05; done'
    with subprocess.Popen([node.root / "nvidia-device-plugin", "-c", script], stdout=subprocess.PIPE) as target:
        try:
            assert target.stdout.readline() == b"ready\n"
            share_process(node, target)
            sidecar = manager(node, cluster, programs="nvidia", DEFAULT_CONFIG="four")
            # Only NVIDIA's programs take the first file, and only ours take the second.
            mount_config_map(node, {"two": tegra, "four": FOUR})
            sidecar.wait_to_say("installed a config")
            mount_config_map(node, {"two": TWO.replace("2", "'2'"), "four": FOUR})
            sidecar.wait_to_say("take no quotes here")
            cluster.label("gpu-0", {names.PLUGIN_CONFIG: "typo"})
            sidecar.wait_to_say("names the config 'typo'")
            assert (installed(node), sidecar.said("signalled")) == (tegra, 0)
            cluster.label("gpu-0", {names.PLUGIN_CONFIG: "four"})
            assert target.communicate(timeout=30)[0].decode() == FOUR
        finally:
            target.kill()


class Sidecar:
    """A config-manager that reaches the API server as a pod does, but through a proxy that can inject faults."""

    def __init__(self, node, cluster, proxy):
        self.node, self.cluster, self.proxy = node, cluster, proxy
        cluster.create(node_manifest(labels={names.PLUGIN_CONFIG: "two"}))
        mount_config_map(node, {"two": TWO, "four": FOUR})
        self.use_account("first")
        server = cluster_of(cluster.layout.kubeconfig) | {"server": proxy.url}
        write_kubeconfig(node.root / "kubeconfig", server, node.root / "token", cluster.namespace)
        self.program = manager(node, cluster, KUBECONFIG=str(node.root / "kubeconfig"), SEND_SIGNAL="false")

    def use_account(self, suffix):
        name, namespace = f"{self.cluster.namespace}-{suffix}", self.cluster.namespace
        for manifest in account(name, namespace, in_cluster=[rule("nodes", READ)]):
            self.cluster.apply(manifest)
        self.node.write("token", self.cluster.token_for(name))

    def is_on_standby(self):
        return "label_watch" in Path(f"/proc/{self.program.process.pid}/cmdline").read_text()

    def wait_for_standby(self):
        """Waits until the script that the program becomes has opened its own watch."""
        wait_for(self.is_on_standby, "the standby")
        wait_for(lambda: [each.code for each in self.proxy.requests[-2:] if each.is_watch] == [200, 200], "its watch")

    def lists(self):
        return sum(not each.is_watch for each in self.proxy.requests)

    def choose(self, name, content):
        self.cluster.label("gpu-0", {names.PLUGIN_CONFIG: name})
        self.wait_for(content)

    def wait_for(self, content):
        wait_for(lambda: installed(self.node) == content, "the config")


@pytest.fixture
def proxy(layout):
    with Proxy(layout) as running:
        yield running


def test_the_label_and_the_config_map_each_end_the_standby(boot, cluster, proxy):
    sidecar = Sidecar(boot("none"), cluster, proxy)
    sidecar.wait_for_standby()
    sidecar.choose("four", FOUR)
    sidecar.wait_for_standby()
    edited = FOUR.replace("4", "5")
    mount_config_map(sidecar.node, {"two": TWO, "four": edited})
    sidecar.wait_for(edited)
    sidecar.wait_for_standby()
    assert (sidecar.lists(), sidecar.program.stop()) == (3, 0)


@pytest.mark.long
def test_a_broken_watch_ends_the_standby_and_a_refused_one_keeps_the_program_awake(boot, cluster, proxy):
    sidecar = Sidecar(boot("none"), cluster, proxy)
    sidecar.wait_for_standby()
    proxy.rule = lambda request: Refusal(403) if request.is_watch else None
    proxy.break_watches(Fault.DROPPED)
    # With their backoff, so many attempts outlast the time for which a sound program stays awake.
    sidecar.program.wait_to_say("watch failed", times=8)
    assert (sidecar.lists(), sidecar.is_on_standby()) == (2, False)
    proxy.mend()
    sidecar.choose("four", FOUR)
    sidecar.wait_for_standby()


@pytest.mark.long
def test_the_standby_outlasts_other_labels_a_new_token_and_the_end_of_its_watch(boot, cluster, proxy):
    sidecar = Sidecar(boot("none"), cluster, proxy)
    sidecar.wait_for_standby()
    seen = len(proxy.requests)
    sidecar.use_account("second")
    cluster.kubectl("delete", "clusterrolebinding", f"{cluster.namespace}-first")
    cluster.label("gpu-0", {"other": "label"})
    renewed = wait_for(lambda: [each for each in proxy.requests[seen:] if each.code], "the next watch", 90)[0]
    assert (renewed.is_watch, renewed.code, sidecar.lists(), sidecar.is_on_standby()) == (True, 200, 1, True)
    sidecar.choose("four", FOUR)


@pytest.mark.long
def test_the_standby_survives_a_restart_of_the_api_server(boot, cluster, proxy):
    sidecar = Sidecar(boot("none"), cluster, proxy)
    sidecar.wait_for_standby()
    with cluster.api_server_stopped():
        sidecar.program.wait_to_say("watch failed")
    sidecar.wait_for_standby()
    sidecar.choose("four", FOUR)
