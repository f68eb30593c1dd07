"""What a plan says beside its changes."""

from collections.abc import Iterator, Sequence

from gpuop.decide.changes.plan import Cost, ObjectChange
from gpuop.decide.upgrade.eviction import some_of
from gpuop.model.names import MIG_CONFIG
from gpuop.model.problems import Problem

NO_POLICY = Problem(
    "NoPolicy", "No ClusterPolicy would be in force, so the operator does nothing.", "Add one to the files."
)
NO_NODES = Problem(
    "NoGPUNodes",
    "No node shows a GPU yet, so the plan has no driver or toolkit DaemonSet.",
    "They follow once discovery has labelled such a node.",
    warning=True,
)
DRIVERS_IGNORED = Problem(
    "Ignored", "The NVIDIADrivers would be ignored.", "Set spec.driver.useNvidiaDriverCRD in the ClusterPolicy."
)
NOT_THE_FILES = Problem(
    "AlreadyDue",
    "The plan includes work that is due without these files.",
    "The operator is busy with it, is not running, or is another version than this gpuop.",
    warning=True,
)

_WITHOUT = {
    "nodes": "The plan lacks the driver and toolkit DaemonSets, the nodes' labels and the cost.",
    "pods": "Each DaemonSet counts as running its present template where its pods could not be listed, "
    "and evictions may be missing.",
    "poddisruptionbudgets": "One of them may block an eviction.",
    "resourceclaims": "A pod with a claim counts as holding a GPU.",
    "configmaps": "Whatever needs one that is not in the files shows as held back.",
    "nvidiadrivers": "Only those in the files count.",
    "deployments": "This shell's variables stand in for the operator's, such as GPUOP_IMAGE.",
}


def ignored_policy(name: str, active: str) -> Problem:
    cure = f"To change that one, set metadata.name to {active}."
    return Problem("Ignored", f"ClusterPolicy {name} would be ignored, since {active} is older.", cure)


def invalid_policy(name: str, mistake: str) -> Problem:
    cause = f"The live ClusterPolicy {name} is invalid, so the operator does nothing: {mistake}."
    return Problem("InvalidPolicy", cause, "Add a corrected one to the files.")


def passed_over(objects: Sequence[str], namespace: str) -> Problem:
    cure = f"It covers ClusterPolicies, NVIDIADrivers, Nodes, and the ConfigMaps in {namespace}."
    return Problem("PassedOver", f"The plan leaves out {some_of(objects)}.", cure, warning=True)


def kept_by_apply(kind: str, name: str, paths: Sequence[str]) -> Problem:
    some = some_of(paths)
    cause = f"The plan removes what the file lacks, but kubectl apply would keep this of {kind} {name}: {some}."
    return Problem("KeptByApply", cause, "Add it to the file, or use kubectl replace.", warning=True)


def blind_spots(unseen: Sequence[str]) -> Iterator[Problem]:
    for kind in (each for each in unseen if each in _WITHOUT):
        yield Problem("Unseen", f"You may not read all {kind}.", _WITHOUT[kind], warning=kind != "nodes")
    if rest := [each for each in unseen if each not in _WITHOUT]:
        cure = "They count as being what the live policy asks for."
        yield Problem("Unseen", f"You may not read all {', '.join(rest)}.", cure, warning=True)


def hazards(cost: Cost, given: Sequence[ObjectChange]) -> Iterator[tuple[Problem, list[str]]]:
    if nodes := [each.name for each in given if any(f.path == f"labels.{MIG_CONFIG}" for f in each.fields)]:
        cause = "The MIG manager would stop the operands and partition the GPUs anew, with no drain."
        yield Problem("MIGChanges", cause, "Drain the node first.", warning=True), nodes
    for each in cost.pods:
        if (each.action, each.operand) == ("stop", "driver"):
            cause = "The driver's pod would stop with no drain, under any GPU pod on the node."
            yield Problem("DriverStops", cause, "Drain the node first.", warning=True), each.nodes
        elif each.action in ("stop", "restart") and each.operand == "mps-control-daemon":
            cause = "The MPS daemon would stop, which ends its clients."
            yield Problem("MPSStops", cause, "Let their work finish first.", warning=True), each.nodes
