"""What a hold and a change store on a node, so that the operator can be killed at any moment."""

from typing import Annotated, TypeVar

import msgspec

from gpuop.base import names
from gpuop.observed.node import Node
from gpuop.observed.upgrade_record import Phase

T = TypeVar("T")


class HeldRecord(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A node that is held for someone else, or that has been released and is yet to be validated."""

    cordoned: bool = False
    """Whether gpuop placed the node's cordon."""
    stale_validators: tuple[str, ...] | None = None
    """The UIDs of the validator pods that ran when the node was released. None while it is still held."""


class ChangeRecord(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A node that has its turn for a change that is not a driver upgrade."""

    phase: Phase
    """One of the phases of a drain, or POD_RESTART."""
    since: Annotated[int, msgspec.Meta(ge=0, le=2**37)] = 0
    """When the phase began, in Unix seconds."""
    cordoned: bool = False
    """Whether gpuop placed the node's cordon."""
    is_rolling: bool = False
    """Whether the change counts against `daemonsets.rollingUpdate.maxUnavailable` too."""
    operands: tuple[str, ...] = ()
    """The operands that must be ready again before the turn ends."""
    attempt: str = ""
    """A fingerprint of the eviction settings that the drain began with. When they change, it is tried again."""
    failure: str = ""


_UNREADABLE_HOLD = HeldRecord(cordoned=True)
_UNREADABLE_CHANGE = ChangeRecord(
    Phase.POD_RESTART, cordoned=True, operands=("driver", "validator", "device-plugin", "dra-driver")
)


def held_record(node: Node) -> HeldRecord | None:
    """An unreadable record means that the node must be validated again."""
    return _read(node.annotations.get(names.HELD), HeldRecord, _UNREADABLE_HOLD)


def change_record(node: Node) -> ChangeRecord | None:
    """An unreadable record means that the node's turn lasts until its driver and device plugin are seen to work."""
    return _read(node.annotations.get(names.CHANGE), ChangeRecord, _UNREADABLE_CHANGE)


def _read(annotation: str | None, kind: type[T], unreadable: T) -> T | None:
    try:
        return None if annotation is None else msgspec.json.decode(annotation, type=kind)
    except (msgspec.DecodeError, RecursionError):
        return unreadable


def annotation_of(record: HeldRecord | ChangeRecord | None) -> str | None:
    return None if record is None else msgspec.json.encode(record).decode()
