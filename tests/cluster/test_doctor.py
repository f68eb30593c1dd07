"""The doctor against the real API server and operator. The nodes, and with them the logs, are simulated."""

import json
import subprocess
from collections import Counter

import pytest
import yaml
from typer.testing import CliRunner

from gpuop.cli.main import app
from gpuop.insight import glance, inquiry
from gpuop.model import names
from gpuop.sandbox import tools
from gpuop.sandbox.admin import wait_for
from gpuop.sandbox.errors import SandboxError
from gpuop.sandbox.nodes import FAULT, LOG, OFFERS
from gpuop.sandbox.operator_process import kubeconfig_for
from tests.cluster.test_upgrades import job, problem, spec
from tests.helpers import DRIVER, PLUGIN, ROOT, TOOLKIT, VALIDATOR, config_map, gpuop, node

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

LOGS = yaml.safe_load((ROOT / "tests/data/node-logs.yaml").read_text())
LOGS["hostile"] = (
    "\x1b]0;title\x07\x1b[31mE: Failed to fetch \x9b2J through http://jo:hunter2@proxy.example:3128\x1b[0m"
)
LEAN = {"dcgmExporter": {"enabled": False}, "gfd": {"enabled": False}}
NO_LABELS = dict.fromkeys((names.OS_ID, names.OS_VERSION, names.KERNEL, names.NFD + "pci-10de.present"))


def command(cluster, *arguments, kubeconfig=None):
    where = () if any(each.startswith("pod/") for each in arguments) else ("-n", cluster.namespace)
    return ["doctor", "--kubeconfig", str(kubeconfig or cluster.layout.kubeconfig), *where, *arguments]


def doctor(cluster, *arguments, kubeconfig=None):
    """In this process, since starting one costs more than the examination."""
    return CliRunner().invoke(app, command(cluster, *arguments, kubeconfig=kubeconfig), catch_exceptions=False)


def report(cluster, expected, *arguments, kubeconfig=None):
    """Once its reasons are those expected, by node, pod or "cluster". Returns each one's finding and case."""
    seen = {}

    def matches():
        done = doctor(cluster, "-o", "json", *arguments, kubeconfig=kubeconfig)
        assert not done.stderr
        seen["whole"] = whole = json.loads(done.stdout)
        assert done.exit_code == (not whole["healthy"])
        cases = [(case["of"], finding | case) for finding in whole["findings"] for case in finding["cases"]]
        seen["reasons"] = sorted((name, case["reason"]) for name, case in cases)
        return seen["reasons"] == sorted(expected.items()) and dict(cases) | {"": whole}

    try:
        return wait_for(matches, "the doctor's findings")
    except SandboxError:
        print(json.dumps(seen["whole"], indent=1))
        assert seen["reasons"] == sorted(expected.items())
        raise


def said(case):
    return " ".join(each["text"] for each in case["evidence"])


def follow(cluster, *arguments):
    """Pastes the commands that the text shows into a shell, which knows no cluster."""
    lines = doctor(cluster, *arguments).stdout.partition("Could not see:")[0].splitlines()
    script = "\n".join(line for line in lines if line.startswith("    ") and not line.startswith(" " * 8))
    assert "kubectl" in script
    assert script.count("kubectl") == script.count(f"--kubeconfig={cluster.layout.kubeconfig}")
    env = {"PATH": str(tools.install()), "HOME": str(cluster.directory)}
    subprocess.run(["/bin/sh", "-ec", script], env=env, check=True)


def patient(name, *facts, faults=None, logs=None, offers=None, labels=None, taints=()):
    annotations = {FAULT + app: fault for app, fault in (faults or {}).items()} | {OFFERS: offers}
    annotations |= {LOG + container: LOGS[log] for container, log in (logs or {}).items()}
    return node(name, *facts, labels=labels, annotations=annotations) | {"spec": {"taints": list(taints)}}


def failing_driver(name, log, container="nvidia-driver-ctr"):
    return patient(name, faults={DRIVER: f"crashing:{container}"}, logs={container: log})


def reader(cluster, name, resources, in_namespace=""):
    cluster.kubectl("create", "serviceaccount", name)
    unique, account = f"{cluster.namespace}-{name}", f"--serviceaccount={cluster.namespace}:{name}"
    for kind, granted in (("clusterrole", resources), ("role", in_namespace)):
        if granted:
            cluster.kubectl("create", kind, unique, "--verb=get,list", f"--resource={granted}")
            cluster.kubectl("create", f"{kind}binding", unique, f"--{kind}={unique}", account)
    return kubeconfig_for(cluster, name)


def test_each_node_gets_its_first_broken_link(cluster, monkeypatch):
    plugin_log = "nvidia-device-plugin"
    fleet = {
        "": [
            patient("fine"),
            node("cpu", gpu=False),
            patient("host-driver", labels={names.DEPLOY + "driver": "false"}),
        ],
        "DiscoveryMissing": [patient("unseen", labels=NO_LABELS)],
        "OptedOut": [
            patient("all-off", labels={names.DEPLOY_OPERANDS: "false"}),
            patient("plugin-off", labels={names.DEPLOY + "device-plugin": "false"}),
            patient(
                "no-host-driver",
                labels={names.DEPLOY + "driver": "false"},
                faults={TOOLKIT: "unready:driver-validation"},
            ),
        ],
        "OperandPaused": [patient("paused", labels={names.DEPLOY + "device-plugin": "paused-for-driver-upgrade"})],
        "TaintNotTolerated": [patient("tainted", taints=[{"key": "team", "value": "a", "effect": "NoSchedule"}])],
        "UnknownOs": [patient("exotic", "gentoo", "2.15")],
        "ImagePullFailed": [patient("no-image", faults={TOOLKIT: "unpullable"})],
        "RepositoryUnreachable": [
            failing_driver("a-hostile-log", "hostile"),
            failing_driver("apt", "apt-unreachable"),
            failing_driver("dnf", "dnf-unreachable"),
        ],
        "KernelHeadersMissing": [failing_driver("headers", "apt-no-headers")],
        "SecureBoot": [
            # The driver manager's pause and the plugin's crashes follow from it.
            patient(
                "signed",
                labels={names.DEPLOY + "operator-validator": "paused-for-driver-upgrade"},
                faults={DRIVER: "crashing", PLUGIN: "crashing"},
                logs={"nvidia-driver-ctr": "secure-boot-installer"},
            )
        ],
        "NouveauLoaded": [failing_driver("nouveau", "nouveau-manager", "k8s-driver-manager")],
        "ContainerCrashing": [
            failing_driver("obscure", "only-general-advice"),
            patient("plugin", faults={PLUGIN: "crashing", VALIDATOR: "crashing:plugin-validation"}),
        ],
        "RuntimeHandlerMissing": [patient("no-handler", faults={"all": "no-handler"})],
        "MpsNotInStep": [patient("mps", labels={names.MPS_CAPABLE: "true"}, offers="", logs={plugin_log: "mps"})],
        "MigFailed": [
            patient(
                "mig",
                labels={
                    names.MIG_CAPABLE: "true",
                    names.MIG_CONFIG: "all-1g.5gb",
                    f"{names.MIG_CONFIG}.state": "failed",
                },
                logs={"nvidia-mig-manager": "mig"},
            )
        ],
        "GpuUnhealthy": [patient("xid", offers="nvidia.com/gpu=7/8", logs={plugin_log: "xid"})],
    }
    expected = {each["metadata"]["name"]: reason for reason, nodes in fleet.items() for each in nodes if reason}
    cluster.install(LEAN, [each for nodes in fleet.values() for each in nodes], state="notReady")
    wait_for(lambda: cluster.get("Node", "xid")["status"]["capacity"].get("nvidia.com/gpu"), "the GPUs")

    found = report(cluster, expected)
    assert found["apt"]["nodes"] == ["a-hostile-log", "apt", "dnf"]
    assert all(found[name]["evidence"] and found[name]["cure"] for name in expected)
    assert "Could not connect to proxy.example" in said(found["apt"]) and "appstream" in said(found["dnf"])
    assert "6.8.0-59-generic" in found["headers"]["cause"]
    assert "Key was rejected" in said(found["signed"])
    assert "Unable to load the kernel module" in said(found["obscure"])
    assert PLUGIN in found["plugin"]["cause"]
    assert "the registry does not have it" in found["no-image"]["cause"]
    assert 'no runtime for "nvidia"' in said(found["no-handler"])
    assert "because a GPU is in use" in found["mig"]["cause"]
    assert "XID 79" in found["xid"]["cause"] and "7 of 8" in said(found["xid"])
    assert not any(word in json.dumps(found[""]) for word in ("NODE", "POD", "hunter2"))
    done = gpuop(*command(cluster))
    assert (done.returncode, done.stderr, "jo:***@proxy" in done.stdout) == (1, "", True)
    assert all(len(line) <= 80 and line.isprintable() for line in done.stdout.split("\n"))

    # A large cluster is read another way: pods by their rows, and only a sample of the logs.
    with monkeypatch.context() as large:
        large.setattr(glance, "MOST_WHOLE_PODS", 0)
        large.setattr(inquiry, "_PODS_WORTH_A_LIST", 0)
        large.setattr(inquiry, "_EVENTS_WORTH_A_LIST", 0)
        report(cluster, expected)
        large.setattr(inquiry, "LOGS_OF_A_KIND", 2)
        sampled = json.loads(doctor(cluster, "-o", "json").stdout)
        of_drivers = Counter()
        for finding in (each for each in sampled["findings"] if each["link"] == "driver"):
            of_drivers[finding["reason"]] += len(finding["nodes"])
        assert of_drivers == {"RepositoryUnreachable": 2, "NouveauLoaded": 1, "ContainerCrashing": 4}
        assert "only 2 of a kind are read" in " ".join(sampled["unseen"])
        report(cluster, {"signed": "SecureBoot"}, "signed")

    # A role that shows neither logs nor events gets no diagnosis that rests on them.
    narrow = reader(cluster, "narrow", "nodes,clusterpolicies", "pods")
    from_logs = ("a-hostile-log", "apt", "dnf", "headers", "signed", "nouveau")
    guesses = dict.fromkeys(from_logs, "ContainerCrashing") | {"no-handler": "PodNotReady", "mps": "NoGpuOffered"}
    unseen = " ".join(report(cluster, expected | guesses, kubeconfig=narrow)[""]["unseen"])
    assert all(each in unseen for each in ("pods/log", "events", "configmaps", "leases", "customresourcedefinitions"))

    report(cluster, {"cpu": "NoGpu"}, "cpu")
    for name in ("paused", "all-off", "tainted"):
        follow(cluster, name)
        report(cluster, {}, f"node/{name}")


def test_a_healthy_cluster_has_no_finding_until_its_operator_stops(cluster):
    report(cluster, {"cluster": "NoPolicy"})
    control = node("control", labels=NO_LABELS | {"node-role.kubernetes.io/control-plane": ""})
    operator = cluster.install({}, [node(), control], "--leader-elect")
    kinds = "nodes,namespaces,pods,pods/log,events,configmaps,daemonsets,deployments,leases,poddisruptionbudgets"
    read_only = reader(cluster, "reader", f"{kinds},clusterpolicies,nvidiadrivers,customresourcedefinitions")
    trail = cluster.trail("reader")
    assert report(cluster, {}, kubeconfig=read_only)[""]["unseen"] == []
    assert doctor(cluster).stdout == "No problem found in the cluster (1 GPU node examined).\n"
    assert not trail.writes()
    for mistake, words in (("gpu0", "did you mean gpu-0?"), ("pod/none", "has no pod none"), ("svc/a", "neither")):
        done = gpuop(*command(cluster, mistake))
        assert (done.returncode, words in done.stderr) == (2, True)

    operator.stop()
    assert "not renewed since" in said(report(cluster, {"cluster": "OperatorNotRunning"})["cluster"])
    cluster.delete(cluster.get("Lease", names.LEASE))
    assert "whether an operator runs" in report(cluster, {})[""]["unseen"][0]
    # That the new node has no pods is a consequence.
    cluster.create(node("new"))
    assert "node new is not labelled" in said(report(cluster, {"cluster": "OperatorNotRunning"})["cluster"])


def test_a_lone_control_plane_without_discovery_is_not_passed_over(cluster):
    cluster.install(LEAN, [node("only", labels=NO_LABELS | {"node-role.kubernetes.io/control-plane": ""})])
    report(cluster, {"only": "DiscoveryMissing"})
    cluster.label("only", {names.GPU_PRESENT: "false"})
    report(cluster, {})


def test_a_stale_crd_and_a_deployment_without_pods_are_named(cluster):
    cluster.install(LEAN).stop()
    pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "main", "image": "gpuop"}]}}
    body = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": pod}
    cluster.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "gpu-operator"}, "spec": body})
    assert "0 of 0 pods" in said(report(cluster, {"cluster": "OperatorNotRunning"})["cluster"])
    follow(cluster)

    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/nodePrograms"
    cluster.patch("CustomResourceDefinition", "clusterpolicies.nvidia.com", [{"op": "remove", "path": field}])
    try:
        stale = report(cluster, {"cluster": "CrdStale"})["cluster"]
        assert said(stale) == "spec.nodePrograms" and stale["commands"][0].startswith("gpuop crds --apply ")
    finally:
        assert gpuop("crds", "--apply", "--kubeconfig", cluster.layout.kubeconfig).returncode == 0
    report(cluster, {})


def test_what_keeps_pods_from_starting_is_found_in_turn(cluster):
    enforce = {"pod-security.kubernetes.io/enforce": "baseline"}
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": enforce}})
    mirror = {"configMapName": "mirror"}
    driver = {"secretEnv": "proxy", "licensingConfig": {"secretName": "licence"}, "repoConfig": mirror}
    cluster.install(LEAN | {"driver": driver}, [patient("gpu-0", faults={"all": "strict"})], state="notReady")
    assert "/mirror" in report(cluster, {"gpu-0": "ConfigMapMissing"}, "gpu-0")["gpu-0"]["cause"]
    # One who may not read ConfigMaps has it from the operator, and only for as long as it is true.
    narrow = reader(cluster, "narrow", "nodes,clusterpolicies", "pods")
    assert report(cluster, {"gpu-0": "ConfigMapMissing"}, kubeconfig=narrow)["gpu-0"]["evidence"]

    cluster.create(config_map("mirror", {"mirror.list": ""}))
    wait_for(lambda: "violates PodSecurity" in said(report(cluster, {"gpu-0": "PodSecurity"})["gpu-0"]), "the event")
    follow(cluster)
    for name in ("licence", "proxy"):
        wait_for(lambda: any(f'"{name}"' in str(each["status"]) for each in cluster.pods(DRIVER)), "the kubelet")  # noqa: B023
        missing = report(cluster, {"gpu-0": "SecretMissing"})["gpu-0"]
        assert f"create secret generic {name} " in missing["commands"][0]
        cluster.kubectl("create", "secret", "generic", name)
    cluster.wait_for_status(state="ready")
    report(cluster, {}, kubeconfig=narrow)


def test_sharing_configs_and_the_pods_that_ask_for_the_wrong_resource(cluster):
    slicing = "{renameByDefault: true, resources: [{name: nvidia.com/gpu, replicas: %d}]}"
    shared = f"version: v1\nsharing: {{timeSlicing: {slicing}}}"
    configs = config_map("sharing", {"four": shared % 4, "one": shared % 1})
    fleet = [
        patient(name, labels={names.PLUGIN_CONFIG: config}, offers="nvidia.com/gpu.shared=32")
        for name, config in (("good", "four"), ("bad", "one"), ("typo", "fuor"))
    ]
    cluster.install(LEAN | {"devicePlugin": {"config": {"name": "sharing"}}}, [configs, *fleet], state="notReady")
    asked = {"old": {"nvidia.com/gpu": 1}, "big": {"nvidia.com/gpu.shared": 33}, "model": {"nvidia.com/a100": 1}}
    for name, limits in asked.items():
        body = {"containers": [{"name": "main", "image": "job", "resources": {"limits": limits}}]}
        cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": body})
    job(cluster, "runs", "good", {"resources": {"limits": {"nvidia.com/gpu.shared": 1}}})
    job(cluster, "suffers", "typo", {"resources": {"limits": {"nvidia.com/gpu.shared": 1}}})
    job(cluster, "modest", "good", {})
    old, big, model, modest = (f"{cluster.namespace}/{name}" for name in (*asked, "modest"))

    expected = {"bad": "ConfigInvalid", "typo": "ConfigUnknown", old: "ResourceNotOffered", big: "RequestTooLarge"}
    found = report(cluster, expected | {model: "ResourceNotOffered"})
    assert said(found["typo"]) == f"{names.PLUGIN_CONFIG}=fuor"
    assert "replicas" in found["bad"]["cause"] and "which has: four, one" in found["typo"]["cause"]
    pending = report(cluster, {old: "ResourceNotOffered"}, "pod/old", "-n", cluster.namespace)[old]
    assert "renamed it nvidia.com/gpu.shared" in pending["cause"] and "Insufficient nvidia.com/gpu" in said(pending)
    report(cluster, {}, f"pod/{cluster.namespace}/runs")
    report(cluster, {"typo": "ConfigUnknown"}, "pod/suffers")
    # Of the broken nodes, only one that it could go to concerns a pod.
    main = {"name": "main", "image": "job", "resources": {"limits": {"nvidia.com/gpu.shared": 32}}}
    body = {"containers": [main], "nodeSelector": {"kubernetes.io/hostname": "typo"}}
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "picky"}, "spec": body})
    report(cluster, {"typo": "ConfigUnknown", f"{cluster.namespace}/picky": "PodPending"}, "pod/picky")
    assert report(cluster, {modest: "NoGpuRequested"}, f"pod/{modest}")[""]["healthy"]


def test_an_upgrade_names_the_pod_and_the_budget_that_it_waits_on(cluster):
    cluster.install(LEAN | spec(), [node("gpu-0"), node("gpu-1")])
    job(cluster, "awaited")
    job(cluster, "guarded", "gpu-1")
    cluster.kubectl("create", "pdb", "guard", "--selector=job=guarded", "--min-available=1")
    wait = {"podSelector": "job=awaited"}
    cluster.set_spec(LEAN | spec("2", waitForCompletion=wait, maxParallelUpgrades=2, maxUnavailable=2))
    problem(cluster, "UpgradeBlocked")

    found = report(cluster, {"gpu-0": "UpgradeWaiting", "gpu-1": "UpgradeBlocked"})
    assert f"{cluster.namespace}/awaited" in found["gpu-0"]["cause"]
    assert f"PodDisruptionBudget {cluster.namespace}/guard" in found["gpu-1"]["cause"]
    assert f"{cluster.namespace}/guarded" in said(found["gpu-1"])

    # A new driver that fails is explained by its log, and not by the upgrade that then stops.
    cluster.set_log("gpu-1", "nvidia-driver-ctr", LOGS["secure-boot-modprobe"])
    cluster.set_spec(LEAN | spec("crashing", waitForCompletion=wait, maxParallelUpgrades=2, maxUnavailable=2))
    cluster.kubectl("delete", "pdb", "guard")
    problem(cluster, "UpgradeFailed")
    assert "upgrade failed" in said(report(cluster, {"gpu-1": "SecureBoot"}, "gpu-1")["gpu-1"])
