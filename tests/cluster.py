"""A real control plane and the real operator, as a test drives them."""

import subprocess
import time
from contextlib import contextmanager

import pytest

from gpuop.base import names
from gpuop.controller.kinds import OUR_KINDS
from gpuop.kube.errors import ApiError
from gpuop.kube.resources import NODE_FEATURES, SERVICE_MONITORS
from gpuop.operands.own_access import operator_access
from gpuop.sandbox import lifecycle, tools
from gpuop.sandbox.admin import Admin, wait_for
from gpuop.sandbox.operator_process import OperatorProcess, grant_access, kubeconfig_for, operator_writes
from tests.helpers import node, policy

POLICY = "cluster-policy"


def open_crd(resource):
    group, version = resource.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


SERVICE_MONITOR_CRD = open_crd(SERVICE_MONITORS)


def content(manifest):
    """Returns the manifest without its status and the metadata that the server maintains."""
    if manifest is None:
        return None
    metadata = manifest["metadata"]
    kept = {key: value for key, value in manifest.items() if key not in ("metadata", "status")}
    return kept, metadata.get("labels"), metadata.get("ownerReferences")


class Cluster(Admin):
    """One test's namespace in the sandbox, with methods that start operators and wait for their work."""

    def __init__(self, layout, namespace, directory):
        super().__init__(layout, namespace)
        self.directory = directory
        self.operators = []
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": {"test": ""}}})
        self.operator_kubeconfig = grant_access(self)

    def start_operator(self, *flags, until="caches synced", env=None, kubeconfig=None):
        log = self.directory / f"operator-{len(self.operators)}.log"
        kubeconfig = kubeconfig or self.operator_kubeconfig
        self.operators.append(OperatorProcess(kubeconfig, self.namespace, log, *flags, env=env or {}))
        if until:
            self.operators[-1].wait_for_entry(until)
        return self.operators[-1]

    def install(self, spec=None, objects=None, *flags, state="ready", env=None):
        for manifest in (*([node()] if objects is None else objects), policy(spec)):
            self.create(manifest)
        operator = self.start_operator(*flags, env=env)
        self.wait_for_status(state=state)
        return operator

    @contextmanager
    def api_server_stopped(self):
        try:
            with lifecycle.api_server_stopped(self.layout):
                yield
        finally:
            self.reconnect()

    def set_spec(self, spec):
        self.patch("ClusterPolicy", POLICY, [{"op": "replace", "path": "/spec", "value": spec}])

    def label(self, name, labels):
        self.patch("Node", name, {"metadata": {"labels": labels}})

    def labels(self, name):
        return self.get("Node", name)["metadata"]["labels"]

    def wait_for_status(self, name=POLICY, *, state=None, ready=None, reasons=None):
        """Waits until the status of the policy's current generation is as described, and returns it."""
        status = {}

        def matches():
            found = self.get("ClusterPolicy", name)
            status.clear()
            status.update(found.get("status", {}))
            return (
                status.get("observedGeneration") == found["metadata"]["generation"]
                and state in (None, status["state"])
                and ready in (None, status.get("gpuNodes", {}).get("ready"))
                and (
                    reasons is None or sorted(reasons) == sorted(each["reason"] for each in status.get("problems", []))
                )
            )

        try:
            wait_for(matches, f"state {state}, {ready} ready, problems {reasons}")
        except Exception as error:
            error.add_note(f"status: {status}")
            raise
        return status

    def pods(self, app=None):
        return self.all("Pod", f"app={app}" if app else "")

    def pod_uids(self):
        return {pod["metadata"]["uid"] for pod in self.pods() if "deletionTimestamp" not in pod["metadata"]}

    def problem(self, reason, node_count=None):
        """Waits until the policy's status has a problem with this reason, on so many nodes, and returns it."""

        def found():
            problems = self.get("ClusterPolicy", POLICY).get("status", {}).get("problems", ())
            alike = (each for each in problems if each["reason"] == reason)
            return next((each for each in alike if node_count in (None, each.get("nodeCount"))), None)

        return wait_for(found, f"the problem {reason}")

    def lease_holder(self):
        return self.get("Lease", names.LEASE)["spec"]["holderIdentity"]

    def ours(self):
        found = []
        for each in OUR_KINDS:
            try:
                found += self.all(each.kind, names.OPERAND)
            except ApiError as error:
                assert error.status == 404
        return found

    def serves(self, kind):
        """Whether this version of Kubernetes has the kind."""
        try:
            self.all(kind)
        except ApiError as error:
            assert error.status == 404
            return False
        return True

    def need(self, kind):
        if not self.serves(kind):
            pytest.skip(f"this Kubernetes has no {kind}")

    def revoke_access(self):
        """Deletes the operator's RBAC objects, for a test in which the chart creates them."""
        for manifest in operator_access(self.namespace):
            self.delete(self.get(manifest["kind"], manifest["metadata"]["name"], manifest["metadata"].get("namespace")))

    def events(self):
        uid = self.get("ClusterPolicy", POLICY)["metadata"]["uid"]
        return [each for each in self.all("Event", namespace="default") if each["involvedObject"].get("uid") == uid]

    def trail(self, account="gpu-operator"):
        return operator_writes(self, account)

    def kubeconfig_of(self, pod):
        return str(kubeconfig_for(self, pod["spec"]["serviceAccountName"], pod["metadata"]["name"]))

    def serve_node_features(self):
        name = self.apply(open_crd(NODE_FEATURES))["metadata"]["name"]
        self.kubectl("wait", "--for=condition=Established", f"crd/{name}")

    def writes_during(self, action=lambda: None):
        """Returns the operator's writes from the start of `action` until two seconds after it.

        Silence has no event to wait for, so this listens for longer than the operator ever delays a write.
        """
        trail = self.trail()
        action()
        time.sleep(2)
        assert self.operators[-1].process.poll() is None
        return trail.writes()

    def wait_for_silence(self):
        """Waits until the operator stops writing. Its status write can come a second after its other writes."""
        wait_for(lambda: not self.writes_during(), "the operator to stop writing", timeout=20)

    def wait_for_event(self, reason, count=1):
        """Waits for the event. Events follow their status write, so the operator has nothing left to write then."""
        wait_for(lambda: sum(each["reason"] == reason for each in self.events()) >= count, f"the event {reason}")

    def kubectl(self, *arguments, stdin=None):
        flags = [
            "--kubeconfig",
            self.layout.kubeconfig,
            "--cache-dir",
            self.directory / "kubectl",
            "-n",
            self.namespace,
        ]
        done = subprocess.run(
            [tools.install() / "kubectl", *flags, *arguments], input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def clear(self):
        for operator in self.operators:
            operator.__exit__()
            print(operator.log.read_text()[-6000:])
        others = ("NVIDIADriver", "Deployment", "DaemonSet", "Node", "RuntimeClass", "Pod", "Lease", "GpuIncident")
        for manifest in (
            *self.all("ClusterPolicy"),
            *self.all("GPUCluster"),
            *self.ours(),
            *(each for kind in others for each in self.all(kind)),
        ):
            self.delete(manifest)
        if crd := self.get("CustomResourceDefinition", names.SERVICE_MONITOR_CRD):
            self.delete(crd)
            wait_for(lambda: not self.get("CustomResourceDefinition", names.SERVICE_MONITOR_CRD), "the CRD to go")
        wait_for(lambda: not self.pods() and not self.all("ClusterPolicy"), "the pods and policies to go")
        assert not any("exception" in entry for operator in self.operators for entry in operator.entries())
