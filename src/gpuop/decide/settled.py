"""Choices that the live DaemonSets have already made, and that stay so as not to restart their pods."""

from collections.abc import Collection

from gpuop.model import names
from gpuop.model.names import Manifest
from gpuop.model.pools import Injection
from gpuop.operands.site import Settled


def settled_by(daemonsets: Collection[Manifest]) -> Settled:
    records = (each["metadata"].get("annotations", {}).get(names.GATE_IMAGE, "") for each in daemonsets)
    return Settled(
        injection=_injection(daemonsets),
        gate_images={template: image for template, _, image in (each.partition(" ") for each in records if each)},
    )


def _injection(daemonsets: Collection[Manifest]) -> Injection | None:
    """Any one of the DaemonSets with plain names tells, or any of their copies."""
    for daemonset in sorted(daemonsets, key=lambda each: names.POOL in each["metadata"]["labels"]):
        served = daemonset["spec"]["template"]["spec"].get("nodeSelector", {}).get(names.INJECTION)
        if served in tuple(Injection):
            is_copy = names.POOL in daemonset["metadata"]["labels"]
            return next(each for each in Injection if (each == served) != is_copy)
    return None
