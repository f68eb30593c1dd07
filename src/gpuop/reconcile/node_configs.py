"""Whether the plugin config and the MIG layout that a node asks for exist, and would load."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from gpuop.base import names
from gpuop.base.names import Manifest
from gpuop.base.problems import Problem
from gpuop.gpu.plugin_config import MPS, GpuConfig
from gpuop.observed.config_map import ConfigMap
from gpuop.observed.node import Node
from gpuop.operands import mig_manager, plugin_config
from gpuop.operands.config_problems import mig_strategy, plugin_configs, plugin_problems
from gpuop.operands.context import RenderContext
from gpuop.operands.desired_objects import DesiredObjects
from gpuop.reconcile.config_conflicts import layout_conflicts, mps_conflicts
from gpuop.reconcile.desired_node import DesiredNode
from gpuop.reconcile.drift import intent_of

GENERATED = "-mig-config"
"""With a node's name before it, names the ConfigMap in which the MIG manager lists the layouts for that node's GPUs."""

_HELD = Problem(
    "UpdateHeld",
    "An update of the programs that read the plugin's config is held back: a node could not start them again.",
    "Correct that node's config or label, which this status names.",
)


def config_problems(
    context: RenderContext, node: Node, desired_node: DesiredNode, config_maps: Mapping[str, ConfigMap]
) -> list[Problem]:
    """Returns the problems of the plugin config and the MIG layout that the node asks for.

    The node's generated layouts are read from `config_maps`, because the render context's copy may be older.
    """
    generated = config_maps.get(node.name + GENERATED)
    return [
        *plugin_config_problems(context, node, desired_node),
        *_mig_layout_problems(context, node, desired_node, generated),
        *_conflicts(context, node, desired_node, generated),
    ]


def unused_configs(context: RenderContext, has_labelled_node: bool) -> list[Problem]:
    """Returns a warning if the plugin's ConfigMap is named, but nothing makes any GPU node use a config of it."""
    plugin = context.spec.device_plugin
    is_of_use = plugin.enabled and context.placements and plugin_configs(context)
    if has_labelled_node or not is_of_use or plugin_config.key_for(context, "") != "":
        return []
    cause = (
        f"No node uses a config of ConfigMap {context.namespace}/{plugin.config.name}, so nothing in it takes effect: "
        f"there is no default, and no node has the label {names.PLUGIN_CONFIG}."
    )
    problem = Problem("ConfigQuestionable", cause, "Set spec.devicePlugin.config.default, or label nodes:")
    return [problem.with_command(f"kubectl label node NODE {names.PLUGIN_CONFIG}=NAME")]


def plugin_config_problems(context: RenderContext, node: Node, desired_node: DesiredNode) -> Iterator[Problem]:
    spec, config, label = context.spec, context.spec.device_plugin.config, node.labels.get(names.PLUGIN_CONFIG, "")
    readers = (("device-plugin", spec.device_plugin.enabled), ("gpu-feature-discovery", spec.gfd.enabled))
    if not (label or config.name) or not any(
        enabled and _runs(node, desired_node, operand) for operand, enabled in readers
    ):
        return
    if label and not config.name:
        cause = f"The label {names.PLUGIN_CONFIG}={label} has no effect: the policy names no ConfigMap of configs."
        yield Problem("ConfigLabelIgnored", cause, "Set spec.devicePlugin.config.name, or remove the label.")
    if config.name not in context.config_maps:
        return
    if (key := plugin_config_key(context, node)) is not None:
        yield from (problem for problem in plugin_problems(context, key) if not problem.warning)
    # A default that does not exist is the policy's problem, and reported there.
    elif label or not config.default:
        yield _unknown(context, names.PLUGIN_CONFIG, label, config.name, context.keys_of(config.name))


def plugin_config_key(context: RenderContext, node: Node) -> str | None:
    """Returns the key of the node's plugin config: an empty string for the empty config, or None if none applies."""
    return plugin_config.key_for(context, node.labels.get(names.PLUGIN_CONFIG, ""))


def _mig_layout_problems(
    context: RenderContext, node: Node, desired_node: DesiredNode, generated: ConfigMap | None
) -> Iterator[Problem]:
    spec, label = context.spec.mig_manager, desired_node.label(node, names.MIG_CONFIG)
    if label and label != names.NO_MIG and (not spec.enabled or node.labels.get(names.MIG_CAPABLE) == "false"):
        why = "the node's GPUs have no MIG" if spec.enabled else "spec.migManager.enabled is false"
        cause = f"The label {names.MIG_CONFIG}={label} has no effect: {why}."
        yield Problem("ConfigLabelIgnored", cause, "Remove the label.", subject=names.MIG_CONFIG)
    if not (label and _applies_known_layouts(context, node, desired_node)):
        return
    own = mig_manager.own_layouts(context.spec)
    source = context.config_maps.get(own) if own else generated
    if source and (known := source.as_mig_config.names):
        if label not in known:
            yield _unknown(context, names.MIG_CONFIG, label, own or "NODE" + GENERATED, known)
    elif not own and not label.startswith("all-"):
        cause = f"The label {names.MIG_CONFIG}={label} names no layout: those of the MIG manager all begin with all-."
        cure = "Correct the label, or name a ConfigMap in spec.migManager.config.name."
        yield Problem("ConfigUnknown", cause, cure, subject=names.MIG_CONFIG)


def _conflicts(
    context: RenderContext, node: Node, desired_node: DesiredNode, generated: ConfigMap | None
) -> Iterator[Problem]:
    """Yields what is wrong with the node's plugin config and MIG layout together, or with either on this node."""
    spec, label = context.spec, desired_node.label(node, names.MIG_CONFIG)
    if not (label or spec.device_plugin.config.name):
        return
    key = plugin_config_key(context, node) if spec.device_plugin.config.name else ""
    if key is None or not (spec.device_plugin.enabled and _runs(node, desired_node, "device-plugin")):
        return
    sharing = plugin_configs(context).get(key, GpuConfig()).sharing
    if sharing.strategy == MPS:
        is_discovered = spec.gfd.enabled and _runs(node, desired_node, "gpu-feature-discovery")
        yield from mps_conflicts(node, key, sharing, is_discovered)
    if not label or label == names.NO_MIG or not _applies_known_layouts(context, node, desired_node):
        return
    own = mig_manager.own_layouts(spec)
    source = context.config_maps.get(own) if own else generated
    known = mig_manager.known_layouts(spec, source)
    if (layout := known.layouts.get(label)) and (strategy := mig_strategy(context, key)):
        yield from layout_conflicts(label, layout, strategy, sharing)


def _applies_known_layouts(context: RenderContext, node: Node, desired_node: DesiredNode) -> bool:
    """Whether a MIG manager runs on the node, with layouts that the operator can read."""
    has_manager = context.spec.mig_manager.enabled and _runs(node, desired_node, "mig-manager")
    return has_manager and not mig_manager.has_unseen_layouts(context.spec)


def _runs(node: Node, desired_node: DesiredNode, operand: str) -> bool:
    return desired_node.placement is not None and names.is_deployed(desired_node.label(node, names.DEPLOY + operand))


def _unknown(context: RenderContext, key: str, label: str, config_map: str, known: Collection[str]) -> Problem:
    has = f"{', '.join(list(known)[:20]) or 'none'}{', ...' if len(known) > 20 else ''}"
    what = f"The label {key}={label} names no config" if label else f"Without the label {key}, no config applies"
    cause = f"{what} of ConfigMap {context.namespace}/{config_map}, which has: {has}."
    problem = Problem("ConfigUnknown", cause, "Choose one:", subject=key)
    return problem.with_command(f"kubectl label --overwrite node NODE {key}=NAME")


def with_updates_held(desired: DesiredObjects, live: Mapping[str, Manifest]) -> DesiredObjects:
    """Withholds updates of the DaemonSets that read the plugin's config, for use while a node has no usable config.

    That node's pods work until they are replaced. Objects are still created and restored, so that a mistake in one
    node's label does not harm the other nodes.
    """
    held = {
        key: (_HELD,)
        for key, wanted in desired.objects.items()
        if plugin_config.reads_configs(wanted)
        and key not in desired.withheld
        and key.name in live
        and intent_of(live[key.name]) != intent_of(wanted)
    }
    return (
        replace(desired, withheld={**desired.withheld, **held}, problems=[*desired.problems, _HELD])
        if held
        else desired
    )
