"""How NVIDIA's running driver pods and old Helm release are handed over to us."""

import re
from collections.abc import Callable, Iterable, Iterator

from gpuop.base import names
from gpuop.base.names import Manifest
from gpuop.base.yaml_reader import load_documents
from gpuop.commands.install.running_driver import image_and_digest, without_os_tag
from gpuop.observed.node import Node
from gpuop.observed.upgrade_record import DONE, FAILED, Phase

UNKNOWN_DRIVER = "unknown"
"""The digest of an adopted pod whose driver is not the policy's."""
# Both charts render `extraObjects` alike. Only Helm can fill in their templates, so they are known by Helm's comment.
_EXTRA_OBJECTS = re.compile(r"(?m)^# Source: (.*/)?gpu-operator/templates/extra-objects\.yaml$")
# Objects of these kinds must outlive the old release, as must those that gpuop's chart has under the same name.
_KEPT_KINDS = ("ClusterPolicy", "NVIDIADriver", "CustomResourceDefinition", "Namespace", "Secret")
_SHARED_NAME = "gpu-operator"
OUTDATED_MPS_POD = {"labels": {names.OPERAND: "mps-control-daemon"}, "annotations": {names.TEMPLATE: "unknown"}}
# A rolling update would restart the running daemons for the new template.
OUTDATED_MPS_TEMPLATE = {
    "spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}, "template": {"metadata": OUTDATED_MPS_POD}}
}


def unfinished_business(nodes: Iterable[Node], is_operator_running: bool) -> Iterator[str]:
    for node in nodes:
        state = node.labels.get(names.UPGRADE_STATE, DONE)
        if state not in ("", DONE, Phase.REQUIRED):
            by_hand = f"see that its driver works, uncordon it and remove its label {names.UPGRADE_STATE}"
            cure = "let that finish" if is_operator_running and state != FAILED else by_hand
            yield f"node {node.name} is in the state {state}; {cure} first"
        elif any(key.startswith(names.DEPLOY) and names.PAUSED in value for key, value in node.labels.items()):
            yield f"node {node.name} has paused operands; let its driver or MIG change finish first"


def is_up_to_date(pod: Manifest, theirs: Manifest, ours: Manifest) -> bool:
    """Whether NVIDIA's operator had no upgrade pending for the pod, and its image is gpuop's apart from the OS tag."""
    image, wanted = image_and_digest(pod["spec"])[0], image_and_digest(ours["spec"]["template"]["spec"])[0]
    return without_os_tag(image) == without_os_tag(wanted) and not is_upgrade_pending(pod, theirs)


def is_upgrade_pending(pod: Manifest, theirs: Manifest) -> bool:
    return image_and_digest(pod["spec"]) != image_and_digest(theirs["spec"]["template"]["spec"])


def pod_patch(ours: Manifest, up_to_date: bool) -> Manifest:
    """Returns the metadata that gpuop's DaemonSet expects, except `app`, which NVIDIA's may still select on."""
    template = ours["spec"]["template"]["metadata"]
    labels = {key: template["labels"][key] for key in (names.POOL, names.OPERAND)}
    carried = (names.DRIVER_DIGEST, names.VERSIONS, names.TEMPLATE)
    annotations = (
        {key: template["annotations"][key] for key in carried} if up_to_date else {names.DRIVER_DIGEST: UNKNOWN_DRIVER}
    )
    return {"labels": labels, "annotations": annotations}


def split_release(
    release: Manifest, is_rendered: Callable[[Manifest], bool] = lambda _: False
) -> tuple[Manifest, list[Manifest]]:
    """Returns the release without the objects to keep and its pre-delete hooks, and a list of those objects.

    The record must change, because Helm uninstalls by its own record, whatever a live object's annotations say.
    `is_rendered` says whether gpuop's chart has an object too.
    """
    remaining, freed = [], list[Manifest]()
    for text in release.get("manifest", "").split("\n---\n"):
        documents = [item for each in load_documents(text.encode(), "the Helm release") for item in objects_in(each)]
        if _EXTRA_OBJECTS.search(text) or any(_stays(each) or is_rendered(each) for each in documents):
            freed += documents
        else:
            remaining.append(text)
    # The pre-delete hooks would delete the CRDs or the policy.
    hooks = [hook for hook in release.get("hooks") or () if "pre-delete" not in (hook.get("events") or ())]
    return release | {"manifest": "\n---\n".join(remaining), "hooks": hooks}, freed


def objects_in(document: object) -> list[Manifest]:
    """Returns the object, or the items of a List. One without a name cannot be handed over, and is left out."""
    items = (document.get("items") or [document]) if isinstance(document, dict) else []
    return [each for each in items if each.get("apiVersion") and (each.get("metadata") or {}).get("name")]


def _stays(manifest: Manifest) -> bool:
    kind, name = manifest.get("kind"), manifest.get("metadata", {}).get("name", "")
    return kind in _KEPT_KINDS or name == _SHARED_NAME or (kind == "ConfigMap" and not is_nfd(manifest))


def is_nfd(manifest: Manifest) -> bool:
    return "node-feature-discovery" in manifest["metadata"].get("name", "")
