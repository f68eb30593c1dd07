"""Who keeps a node out of service. A node is uncordoned when the last hold ends, and only if the cordon is ours."""

from enum import StrEnum

from gpuop.base import names
from gpuop.observed.maintenance_records import change_record, held_record
from gpuop.observed.mig_record import mig_copy, mig_record
from gpuop.observed.node import Node
from gpuop.observed.repair_record import repair_record
from gpuop.observed.upgrade_record import Phase, read_record


class Hold(StrEnum):
    """One who can keep a node cordoned."""

    UPGRADE = "upgrade"
    CHANGE = "change"
    REPAIR = "repair"
    MIG = "mig"
    ADMIN = "admin"
    """An administrator's annotation, or another program's drain on top of our cordon."""


def holds_on(node: Node) -> dict[Hold, bool]:
    """Maps each hold on the node to whether it has recorded that the cordon is ours."""
    upgrade, change, held = read_record(node.annotations.get(names.UPGRADE)), change_record(node), held_record(node)
    holds = {}
    if upgrade and (upgrade.cordoned or (upgrade.phase != Phase.REQUIRED and not upgrade.recheck)):
        holds[Hold.UPGRADE] = upgrade.cordoned
    elif upgrade is None and names.UPGRADE in node.annotations:
        holds[Hold.UPGRADE] = True  # The record is unreadable, so only the ownership of the field can tell.
    if change and (change.cordoned or change.phase != Phase.POD_RESTART):
        holds[Hold.CHANGE] = change.cordoned
    if (repair := repair_record(node)) and (repair.cordoned or (repair.is_quarantined and repair.is_whole_node)):
        holds[Hold.REPAIR] = repair.cordoned
    if (mig := mig_record(node) or mig_copy(node)) and (mig.is_under_way or mig.is_broken):
        holds[Hold.MIG] = mig.cordoned
    elif mig is None and names.MIG_CHANGE in node.annotations:
        holds[Hold.MIG] = True
    if held or names.HOLD in node.annotations:
        holds[Hold.ADMIN] = bool(held and held.cordoned)
    return holds


def is_our_cordon(node: Node) -> bool:
    return node.cordoned and not node.cordoned_by_others and any(holds_on(node).values())


def is_held(node: Node) -> bool:
    """Whether someone else is at work on the node, so that no operation of ours may begin."""
    return names.HOLD in node.annotations or node.drained_by_others


def cordon_change(node: Node, holder: Hold, wish: bool | None) -> tuple[bool | None, bool]:
    """Returns the new value of the node's cordon, if it changes, and whether the holder should record it as ours.

    `wish` is True to take a hold, False to end it, and None to leave it as it is. A cordon that someone else has
    placed is neither claimed nor lifted.
    """
    if not node.cordoned:
        return (True, True) if wish else (None, False)
    holds, is_ours = holds_on(node), is_our_cordon(node)
    if wish is None:
        return None, is_ours and holds.get(holder, False)
    if wish:
        return None, is_ours
    return False if is_ours and holds.keys() <= {holder} else None, False
