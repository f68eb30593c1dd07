"""Each change is planned and then made, and the operator must do exactly what the plan said."""

import json
import time
from collections import Counter, defaultdict
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from gpuop.base import names
from gpuop.cli.main import app
from gpuop.commands.cluster import listed_cache
from gpuop.kube.resources import BY_KIND
from gpuop.observed.permit import is_permit
from gpuop.sandbox.admin import wait_for
from gpuop.sandbox.errors import SandboxError
from gpuop.sandbox.operator_process import kubeconfig_for
from tests.chart.helm import CHART, helm, output_of
from tests.cluster import POLICY
from tests.commands.read_only_role import reader as reader_flag
from tests.helpers import PLUGIN, config_map, gpuop, node, policy
from tests.maintenance.test_upgrades import job, problem

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

KINDS = {each.plural: kind for kind, each in BY_KIND.items()}
SERVERS = ("status", "metadata.managedFields", "metadata.generation", "metadata.resourceVersion")
UNTOLD = (*SERVERS, f"metadata.annotations.{names.INTENT}", "metadata.annotations.deprecated.daemonset")
STAYS = ("keep", "reload")
DEFAULTED = ("spec.updateStrategy.rollingUpdate.maxSurge",)


def run_plan(cluster, *manifests, flags=(), flag="-f", kubeconfig=None):
    """Runs the command in this process, so that the many plans do not each pay for the imports."""
    given = cluster.directory / "planned.yaml"
    given.write_text("\n---\n".join(map(json.dumps, manifests)))
    where = ["--kubeconfig", str(kubeconfig or cluster.layout.kubeconfig), "-n", cluster.namespace]
    return CliRunner().invoke(app, ["plan", flag, str(given), *where, *flags], catch_exceptions=False)


def plan_of(cluster, *manifests, **options):
    return json.loads(run_plan(cluster, *manifests, flags=("-o", "json"), **options).stdout)


def by_path(value, path=""):
    """Every part of an object, under the path that a plan would give it."""
    found = {path.removeprefix("."): value}
    if isinstance(value, dict):
        for key, each in value.items():
            found |= by_path(each, f"{path}.{key}")
    elif isinstance(value, list) and all(isinstance(each, dict) and "name" in each for each in value):
        found[f"{path.removeprefix('.')} (order)"] = ", ".join(each.get("mountPath", each["name"]) for each in value)
        for each in value:
            found |= by_path(each, f"{path}[{each.get('mountPath', each['name'])}]")
    return found


def covers(stored, said):
    """The server adds defaults, and drops an empty value."""
    if isinstance(said, dict):
        return all(covers(stored.get(key), each) for key, each in said.items())
    if isinstance(said, list):
        return len(stored) == len(said) and all(map(covers, stored, said))
    return stored == said or (stored, said) == (None, "")


def check_fields(fields, before, after):
    before, after, said = by_path(before), by_path(after), tuple(each["path"] for each in fields)
    for each in (each for each in fields if not each["secret"]):
        assert covers(before.get(each["path"]), each["before"]), each
        assert covers(after.get(each["path"]), each["after"]), each
    differing = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    assert set(said) <= differing
    leaves = {path for path in differing if path and not path.endswith(" (order)")}
    leaves = {path for path in leaves if not any(other.startswith((f"{path}.", f"{path}[")) for other in differing)}
    assert [path for path in leaves if not path.startswith((*said, *UNTOLD, *DEFAULTED))] == []


class Snapshot:
    """The state of the cluster at one moment, to compare with what a plan predicted."""

    def __init__(self, cluster):
        everything = (*cluster.ours(), cluster.get("Namespace", cluster.namespace))
        self.objects = {(each["kind"], each["metadata"]["name"]): each for each in everything}
        self.marks = {
            (each["metadata"]["name"], f"{section}.{key}"): value
            for each in cluster.all("Node")
            for section in ("labels", "annotations")
            for key, value in each["metadata"][section].items()
            if key.startswith(("gpuop.io/", "nvidia.com/")) and key != names.UPGRADE and not is_permit(key)
        }
        pods = cluster.all("Pod", f"{names.OPERAND},{names.OPERAND}!={names.IMAGE_PULL}")
        self.pods = defaultdict(set)
        for pod in pods:
            self.pods[pod["metadata"]["labels"][names.OPERAND], pod["spec"].get("nodeName")].add(pod["metadata"]["uid"])


class Trial:
    """Plans a change, makes it, and compares the two.

    The cluster is observed without gaps, so a write that comes late counts against the next plan.
    """

    def __init__(self, cluster):
        self.cluster, self._trail, self._seen = cluster, cluster.trail(), 0

    def make(self, *manifests, apply=None, state="ready", flag="-f"):
        cluster, before = self.cluster, Snapshot(self.cluster)
        plan, began = plan_of(cluster, *manifests, flag=flag), time.time()
        with patch.object(listed_cache, "MOST_WHOLE_PODS", 0):
            assert plan_of(cluster, *manifests, flag=flag) == plan, "a large cluster's plan goes by its pods' rows"
        assert plan["changed"] and not {"AlreadyDue", "KeptByApply"} & set(reasons(plan))
        self._steps_before = len(self._steps())
        if plan["cost"]["waves"]:
            # A pod is older than the new driver by whole seconds.
            wait_for(lambda: int(time.time()) > began, "the next second")
        (apply or self.apply)(*manifests)
        self._until(lambda: self._check_writes(plan))
        cluster.wait_for_status(state=state)
        self._until(lambda: self._check_outcome(plan, before))
        self._check_writes(plan)
        self._seen = len(self._trail.writes())
        assert run_plan(cluster, *manifests, flag=flag).stdout == "no changes\n"
        return plan

    def late_writes(self):
        self.cluster.wait_for_silence()
        late = self._trail.writes()[self._seen :]
        return [each for each in late if each.resource != "events" and not each.resource.endswith("/status")]

    def apply(self, *manifests):
        self.cluster.kubectl("apply", "--validate=false", "-f", "-", stdin="\n".join(map(json.dumps, manifests)))

    def _until(self, check):
        def passes():
            try:
                return check() is None
            except AssertionError:
                return False

        try:
            wait_for(passes, "the plan to come true", timeout=90)
        except SandboxError:
            check()

    def _steps(self):
        entries = (entry for operator in self.cluster.operators for entry in operator.entries())
        return [
            each
            for each in entries
            if each["msg"] in ("upgrade step", "maintenance step") and each["cordon"] is not None
        ]

    def _waves(self):
        """The nodes that are cordoned together."""
        waves, cordoned = [], set()
        for step in self._steps()[self._steps_before :]:
            waves += [] if cordoned else [set()]
            waves[-1].add(step["node"])
            (cordoned.add if step["cordon"] else cordoned.discard)(step["node"])
        assert not cordoned
        return sorted(map(sorted, waves))

    def _check_writes(self, plan):
        writes, cost = [each for each in self._trail.writes()[self._seen :] if each.code < 300], plan["cost"]
        objects = [each for each in plan["objects"] if each["action"] != "hold"]
        ours = (each for each in writes if each.resource in KINDS and each.resource not in ("nodes", "pods", "events"))
        assert {(KINDS[each.resource], each.name, each.verb == "delete") for each in ours} == {
            (each["kind"], each["name"], each["action"] == "delete") for each in objects
        }
        assert self._waves() == sorted(cost["waves"])
        evicted = {f"{self.cluster.namespace}/{each.name}" for each in writes if each.resource == "pods/eviction"}
        assert evicted == {each["pod"] for each in cost["evictions"]}

    def _check_outcome(self, plan, before):
        after, cost = Snapshot(self.cluster), plan["cost"]
        for each in (each for each in plan["objects"] if each["action"] != "hold"):
            old, new = (it.objects.get((each["kind"], each["name"])) for it in (before, after))
            assert each["action"] == ("create" if not old else "update" if new else "delete")
            if old and new:
                check_fields(each["fields"], old, new)
        marks = ((key, before.marks.get(key), after.marks.get(key)) for key in {*before.marks, *after.marks})
        assert {(*key, old, new) for key, old, new in marks if old != new} == {
            (name, field["path"], field["before"], field["after"])
            for group in plan["nodes"]
            for name in group["nodes"]
            for field in group["fields"]
        }
        pods = ((key, before.pods[key], after.pods[key]) for key in {*before.pods, *after.pods})
        assert {
            (*key, "start" if not old else "stop" if not new else "restart" if not old & new else "under way")
            for key, old, new in pods
            if old != new
        } == {
            (e["operand"], name, e["action"]) for e in cost["pods"] if e["action"] not in STAYS for name in e["nodes"]
        }


def pod_changes(plan):
    return Counter((each["action"], each["operand"]) for each in plan["cost"]["pods"] for _ in each["nodes"])


def actions(plan, section="objects"):
    return [(each["action"], each["kind"]) for each in plan[section]]


def reasons(plan):
    return [each["reason"] for each in plan["problems"]]


def variables(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def test_the_operator_does_to_the_operands_what_the_plan_said(cluster):
    for each in (node(), node("gpu-1", "rhel", "9.4", runtime="cri-o://1.31.2"), node("cpu", gpu=False)):
        cluster.create(each)
    cluster.start_operator()
    trial, spec = Trial(cluster), {}

    def change(*more, state="ready", **blocks):
        spec.update(blocks)
        return trial.make(*more, policy({key: each for key, each in spec.items() if each}), state=state)

    first = change()
    assert (actions(first, "given"), pod_changes(first)["start", "driver"]) == ([("create", "ClusterPolicy")], 2)

    assert pod_changes(change(dcgm={"enabled": True}, gfd={"enabled": False}, psa={"enabled": True})) == {
        ("start", "dcgm"): 2,
        ("stop", "gpu-feature-discovery"): 2,
        ("restart", "dcgm-exporter"): 2,
    }
    # Another writer's field stays, and does not show in the plan.
    cluster.patch("DaemonSet", "nvidia-dcgm", {"metadata": {"labels": {"theirs": "yes"}}})
    half = {"enabled": True, "resources": {"limits": {"cpu": "500m"}}}
    added = change(dcgm=half | variables(A="1", B="2", HTTPS_PROXY="http://me:first@proxy"))
    assert (pod_changes(added), "first" in json.dumps(added)) == ({("restart", "dcgm"): 2}, False)
    (update,) = change(dcgm=half | variables(B="2", A="1", HTTPS_PROXY="http://me:second@proxy"))["objects"]
    assert [(each["path"].rpartition("].env")[2], each["secret"]) for each in update["fields"]] == [
        (" (order)", False),
        ("[HTTPS_PROXY].value", True),
    ]
    assert pod_changes(change(dcgm=half, devicePlugin={"version": "v9"}))["restart", "device-plugin"] == 2
    respelt = change(dcgm={"enabled": True, "resources": {"limits": {"cpu": "0.5"}}})
    assert (actions(respelt), pod_changes(respelt)) == ([("update", "DaemonSet")], {})

    lazy = change(daemonsets={"updateStrategy": "OnDelete"}, devicePlugin={"version": "v10"}, state="notReady")
    assert {action for action, _ in pod_changes(lazy)} == {"keep"}
    assert pod_changes(change(daemonsets=None))["restart", "device-plugin"] == 2

    held = change(devicePlugin={"config": {"name": "sharing"}}, state="notReady")
    assert (("hold", "DaemonSet") in actions(held), reasons(held)) == (True, ["ConfigMapMissing"])
    assert pod_changes(trial.make(config_map("sharing", {"any": "version: v1"})))["restart", "device-plugin"] == 2
    chosen = node(labels={names.PLUGIN_CONFIG: "any"})
    assert pod_changes(plan_of(cluster, chosen)) == {("reload", "device-plugin"): 1}
    cluster.label("gpu-0", {names.PLUGIN_CONFIG: "any"})
    edited = trial.make(config_map("sharing", {"any": "version: v1\nflags: {}"}))
    assert (edited["objects"], pod_changes(edited)) == ([], {("keep", "device-plugin"): 1})
    assert [(each["path"], each["before"]) for each in edited["given"][0]["fields"]] == [("data.any", "version: v1")]

    assert pod_changes(change(cdi={"enabled": False}))["restart", "validator"] == 2
    shrunk = change(daemonsets={"nodeSelector": {names.OS_ID: "ubuntu"}})
    assert (pod_changes(shrunk)["stop", "driver"], reasons(shrunk)) == (1, [])

    cluster.patch("ClusterPolicy", POLICY, {"spec": {"dcgmExporter": {"enabled": True}}})
    unchanged = policy({key: each for key, each in spec.items() if each})
    assert "keep this of ClusterPolicy cluster-policy: spec.dcgmExporter.enabled." in " ".join(
        run_plan(cluster, unchanged).stderr.split()
    )
    cluster.wait_for_silence()
    assert cluster.writes_during(lambda: trial.apply(unchanged)) == []
    assert cluster.get("ClusterPolicy", POLICY)["spec"]["dcgmExporter"] == {"enabled": True}


def test_the_operator_upgrades_drivers_as_the_plan_said(cluster):
    def driver(version="1", upgrades=None, **more):
        upgrades = {"autoUpgrade": True, "maxUnavailable": 2, "groupBy": "rack"} | (upgrades or {})
        settings = {"version": version, "upgradePolicy": upgrades, "kernelModuleConfig": {"name": "module"}}
        return policy({"driver": settings | more, "gfd": {"enabled": False}, "dcgmExporter": {"enabled": False}})

    nodes = [node(f"gpu-{number}", labels={"rack": rack}) for number, rack in enumerate("aab")]
    cluster.install(driver()["spec"], [*nodes, config_map("module", {"nvidia.conf": "a=1"})])
    job(cluster, "train")
    job(cluster, "web", "gpu-2", main={})
    trial = Trial(cluster)

    cosmetic = trial.make(driver(resources={"limits": {"memory": "9Gi"}}))
    assert (pod_changes(cosmetic), cosmetic["cost"]["waves"]) == ({("keep", "driver"): 3}, [])
    unattended = trial.make(driver("2", {"autoUpgrade": False}), state="notReady")
    assert unattended["cost"]["leftOut"] == [{"reason": "autoUpgrade is off.", "nodes": ["gpu-0", "gpu-1", "gpu-2"]}]
    cost = trial.make(driver("2"))["cost"]
    assert (cost["waves"], [each["node"] for each in cost["evictions"]]) == ([["gpu-2"], ["gpu-0", "gpu-1"]], ["gpu-0"])

    moved = trial.make(driver("2", usePrecompiled=True))
    assert actions(moved) == [("create", "DaemonSet"), ("delete", "DaemonSet")]
    cluster.label("gpu-1", {names.UPGRADE_SKIP: "true"})
    tuned = trial.make(config_map("module", {"nvidia.conf": "a=2"}), state="notReady")
    assert (tuned["cost"]["waves"], pod_changes(tuned)["keep", "driver"]) == ([["gpu-0"], ["gpu-2"]], 1)

    def resource(version):
        spec = {"version": version, "nodeSelector": {"rack": "b"}}
        return {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": "b"}, "spec": spec}

    assert reasons(plan_of(cluster, resource("3"))) == ["Ignored"]
    owned = trial.make(resource("3"), driver("2", useNvidiaDriverCRD=True), state="notReady")
    assert (owned["cost"]["waves"], owned["problems"][0]["nodes"]) == ([["gpu-2"]], ["gpu-0", "gpu-1"])
    assert trial.make(resource("4"), state="notReady")["cost"]["waves"] == [["gpu-2"]]
    assert trial.late_writes() == []


def test_what_would_block_does_and_a_narrow_role_is_told_what_it_cannot_see(cluster, monkeypatch):
    def driver(version, **upgrades):
        return policy({"driver": {"version": version, "upgradePolicy": {"autoUpgrade": True} | upgrades}})

    def obstacles(plan):
        return {each["pod"].partition("/")[2]: each["effect"] for each in plan["cost"]["obstacles"]}

    def as_reader(*without):
        kubeconfig = reader_flag(cluster, without).partition("=")[2]
        trails.append(cluster.trail("-".join((cluster.namespace, "reader", *without))))
        return kubeconfig

    cluster.install(driver("1")["spec"])
    for name in ("awaited", "guarded", "plain"):
        job(cluster, name)
    job(cluster, "scratch", volumes=[{"name": "tmp", "emptyDir": {}}])
    job(cluster, "bystander", main={})
    cluster.kubectl("create", "pdb", "guard", "--selector=job=guarded", "--min-available=1")
    wait = {"waitForCompletion": {"podSelector": "job=awaited"}}
    change, trails = driver("2", **wait), []
    whole = plan_of(cluster, change)
    with monkeypatch.context() as large:
        large.setattr("gpuop.commands.plan.affected_pods._FEW_NODES", 0)
        assert plan_of(cluster, change) == whole
    assert obstacles(whole) == {"awaited": "delays", "guarded": "blocks", "scratch": "blocks"}

    reader = as_reader()
    assert plan_of(cluster, change, kubeconfig=reader) == whole
    done = gpuop("plan", "-f", "-", "--kubeconfig", reader, stdin=json.dumps(change))
    assert (done.returncode, done.stderr, "2 pods would block that" in " ".join(done.stdout.split())) == (1, "", True)
    reader = as_reader("pods", "daemonsets", "roles", "configmaps")
    narrow = plan_of(cluster, change, kubeconfig=reader)
    assert (narrow["unseen"], set(reasons(narrow))) == (["configmaps", "daemonsets", "pods", "roles"], {"Unseen"})
    assert (narrow["objects"], narrow["cost"]["pods"]) == (whole["objects"], whole["cost"]["pods"])
    assert (narrow["cost"]["waves"], narrow["cost"]["obstacles"]) == ([["gpu-0"]], [])
    assert run_plan(cluster, driver("1"), kubeconfig=reader).stdout == "no changes\n"
    blind = run_plan(cluster, change, kubeconfig=as_reader("nodes"))
    assert (blind.exit_code, "problem: You may not read all nodes" in blind.stderr) == (1, True)
    assert [each for trail in trails for each in trail.writes()] == []

    other = plan_of(cluster, change | {"metadata": {"name": "other", "creationTimestamp": "2001-01-01T00:00:00Z"}})
    assert actions(other, "given") == [("create", "ClusterPolicy")]
    assert (other["objects"], reasons(other)) == ([], ["Ignored"])
    stray = config_map("any", {}) | {"metadata": {"name": "any", "namespace": "elsewhere"}}
    (left_out,) = plan_of(cluster, driver("1"), stray, config_map("key", {}) | {"kind": "Secret"})["problems"]
    assert left_out["cause"] == "The plan leaves out ConfigMap elsewhere/any; Secret key."
    broken = gpuop("plan", "-f", "-", "--kubeconfig", reader, stdin=json.dumps(policy({"drivr": {}})))
    assert (broken.returncode, broken.stdout, "stdin:1: spec.drivr" in broken.stderr) == (2, "", True)
    cluster.set_spec(driver("1", waitForCompletion={"podSelector": "a in"})["spec"])
    assert reasons(plan_of(cluster, config_map("any", {}))) == ["InvalidPolicy"]
    assert plan_of(cluster, change)["objects"] == whole["objects"]

    change, trail = driver("2", **wait, drain={"enable": True, "deleteEmptyDir": True}), cluster.trail()
    drained = plan_of(cluster, change)
    assert obstacles(drained) == {"awaited": "delays", "guarded": "blocks"}
    cluster.set_spec(change["spec"])
    assert "/awaited" in problem(cluster, "UpgradeWaiting")["cause"]
    under_way = plan_of(cluster, change)
    assert (under_way["cost"]["evictions"], reasons(under_way)) == (drained["cost"]["evictions"], ["AlreadyDue"])
    cluster.patch("Pod", "awaited", {"status": {"phase": "Succeeded"}}, "status")
    assert f"PodDisruptionBudget {cluster.namespace}/guard" in problem(cluster, "UpgradeBlocked")["cause"]
    cluster.kubectl("delete", "pdb", "guard")
    cluster.wait_for_status(state="ready")
    evicted = {f"{cluster.namespace}/{each.name}" for each in trail.writes() if each.resource == "pods/eviction"}
    assert evicted == {each["pod"] for each in drained["cost"]["evictions"]} and len(evicted) == 4


def test_a_large_plan_reads_the_claims_of_only_the_nodes_that_it_concerns(cluster, monkeypatch):
    def claim_on(name):
        claims = [{"name": "device", "resourceClaimName": "any"}]
        job(cluster, f"on-{name}", on=name, main={}, resourceClaims=claims)

    def unseen():
        change = policy({"driver": {"version": "2", "upgradePolicy": {"autoUpgrade": True}}})
        return plan_of(cluster, change, kubeconfig=reader)["unseen"]

    cluster.need("ResourceClaim")
    cluster.create(node("cpu", gpu=False))
    cluster.install({"driver": {"version": "1", "upgradePolicy": {"autoUpgrade": True}}})
    reader = reader_flag(cluster, ("resourceclaims",)).partition("=")[2]
    monkeypatch.setattr("gpuop.commands.plan.affected_pods._FEW_NODES", 0)
    claim_on("cpu")
    assert unseen() == []
    claim_on("gpu-0")
    assert unseen() == ["resourceclaims"]


def test_the_gate_waits_and_drains_as_the_plan_said(cluster):
    def waits(plan):
        return [(e["action"], e["operands"], e["node"], e["pods"]) for e in plan["cost"]["waiting"]]

    def errors(**blocks):
        done = run_plan(cluster, policy(spec | blocks), flags=("-o", "json"), kubeconfig=reader)
        found = {
            (each["reason"], *each["nodes"]) for each in json.loads(done.stdout)["problems"] if not each["warning"]
        }
        assert done.exit_code == bool(found)
        return found

    def change(state, **blocks):
        spec.update(blocks)
        plan = trial.make(policy(spec), state=state)
        assert reasons(plan) == []
        return plan

    sharing = {"config": {"name": "sharing", "default": "any"}}
    spec = {"gfd": {"enabled": False}, "dcgmExporter": {"enabled": False}, "devicePlugin": sharing}
    nodes = [node(name, labels={names.MPS_CAPABLE: "true", "rack": name}) for name in ("busy", "idle")]
    cluster.install(spec, [*nodes, config_map("sharing", {"any": "version: v1"})])
    job(cluster, "train", "busy")
    reader, train = reader_flag(cluster).partition("=")[2], [f"{cluster.namespace}/train"]

    assert errors(daemonsets={"nodeSelector": {"rack": "busy"}}) == set()
    assert errors(daemonsets={"nodeSelector": {"rack": "idle"}}) == {("NodeStranded", "busy")}
    assert errors(daemonsets={"nodeSelector": {"rack": "typo"}}) == {("NodeStranded", "busy", "idle")}
    assert errors(daemonsets={"priorityClassName": "typo"}) == {("PodsRefused", "busy", "idle")}
    assert errors(driver={"enabled": False}) == set()
    upgrade = {"version": "2", "upgradePolicy": {"autoUpgrade": True}}
    held = node("busy", annotations={names.HOLD: "a fan"})
    cost = plan_of(cluster, policy(spec | {"driver": upgrade, "maintenance": {"maxUnavailable": 2}}), held)["cost"]
    assert cost["leftOut"][0] == {"reason": "The node is held.", "nodes": ["busy"]}
    assert (
        plan_of(cluster, policy(spec | {"driver": upgrade, "maintenance": {"maxUnavailable": 0}}))["cost"]["waves"]
        == []
    )
    cluster.kubectl("taint", "node", "idle", "theirs=yes:NoSchedule")
    assert errors(driver=upgrade) == {("TaintNotTolerated", "idle")}
    assert errors(devicePlugin=sharing | {"version": "v9"}) == {("UpdateHeld",), ("TaintNotTolerated", "idle")}
    cluster.kubectl("taint", "node", "idle", "theirs-")

    trial = Trial(cluster)
    newer = change("notReady", devicePlugin=sharing | {"version": "v9"})
    assert waits(newer) == [("restart", ["mps-control-daemon"], "busy", train)]
    assert pod_changes(newer)["restart", "mps-control-daemon"] == 1
    text = run_plan(cluster, policy(spec | {"driver": {"enabled": False}})).stdout
    assert f"later stop driver on 1 node (busy): GPU pods still run there. busy waits for {train[0]}" in " ".join(
        text.split()
    )
    without = change("notReady", driver={"enabled": False})
    assert (("stop", ["driver"], "busy", train) in waits(without), pod_changes(without)["stop", "driver"]) == (True, 1)
    evicting = change(None, maintenance={"evict": True})["cost"]
    assert (evicting["waves"], [each["pod"] for each in evicting["evictions"]]) == ([["busy"]], train)
    assert evicting["waiting"] == []


def test_the_operator_does_with_helm_values_what_the_plan_said(cluster):
    def release(values):
        for operator in cluster.operators:
            operator.stop()
        flags = ("--install", "--no-hooks", "--skip-crds", "-n", cluster.namespace)
        kubeconfig = cluster.layout.kubeconfig
        output_of(helm(cluster.directory, "upgrade", "gpuop", CHART, *flags, values=values, kubeconfig=kubeconfig))
        (container,) = cluster.get("Deployment", "gpu-operator")["spec"]["template"]["spec"]["containers"]
        cluster.operator_kubeconfig = kubeconfig_for(cluster, "gpu-operator")
        cluster.start_operator(env={each["name"]: each["value"] for each in container["env"]})

    cluster.revoke_access()
    cluster.create(node())
    trial, config = Trial(cluster), {"create": True, "name": "sharing", "data": {"any": "version: v1"}}
    first = {"nodePrograms": "native", "image": {"tag": "1"}, "devicePlugin": {"config": config}}
    assert pod_changes(trial.make(first, apply=release, flag="--values"))["start", "discovery"] == 1

    second = trial.make({"nodePrograms": "native", "image": {"tag": "2"}}, apply=release, flag="--values")
    assert actions(second, "given") == [("update", "ClusterPolicy"), ("delete", "ConfigMap"), ("update", "Deployment")]
    assert (("restart", "discovery") in pod_changes(second), ("restart", "toolkit") in pod_changes(second)) == (
        True,
        False,
    )
    assert cluster.get("ConfigMap", "sharing") is None

    # After a hand edit the diff rests on the live object, where the server's defaults must not show.
    cluster.operators[-1].stop()
    for each in cluster.ours():
        cluster.patch(each["kind"], each["metadata"]["name"], {"metadata": {"annotations": {names.INTENT: "edited"}}})
    cluster.kubectl("set", "image", f"daemonset/{PLUGIN}", "nvidia-device-plugin=mine")
    repairs = plan_of(cluster, {"nodePrograms": "native", "image": {"tag": "2"}}, flag="--values")
    assert (len(repairs["objects"]), reasons(repairs)) == (len(cluster.ours()), ["AlreadyDue"])
    assert [field["before"] for each in repairs["objects"] for field in each["fields"]] == ["mine"]

    job(cluster, "train")
    busy = plan_of(cluster, {"clusterPolicy": {"deployCR": False}}, flag="--values")
    assert [(each["operands"], each["node"]) for each in busy["cost"]["waiting"]] == [(["driver"], "gpu-0")]
    assert ("stop", "driver") not in pod_changes(busy) and ("stop", "device-plugin") in pod_changes(busy)
    cluster.kubectl("delete", "pod", "train")
    last = plan_of(cluster, {"clusterPolicy": {"deployCR": False}}, flag="--values")
    assert (last["given"][0]["name"], set(reasons(last))) == (POLICY, {"NoPolicy", "AlreadyDue"})
    assert {(each["action"], each["kind"], each["name"]) for each in last["objects"]} == {
        ("delete", each["kind"], each["metadata"]["name"]) for each in cluster.ours()
    }
    kubeconfig = cluster.layout.kubeconfig
    output_of(
        helm(cluster.directory, "uninstall", "gpuop", "--no-hooks", "-n", cluster.namespace, kubeconfig=kubeconfig)
    )
