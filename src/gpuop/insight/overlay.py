"""Lays the files' objects over a view, as `kubectl apply` or `helm upgrade` would over the cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from gpuop.controller.view import View
from gpuop.decide.changes import given
from gpuop.decide.changes.plan import FieldChange, ObjectChange
from gpuop.insight.reading import Reading
from gpuop.kube.cache import Cache
from gpuop.kube.resources import SERVICE_MONITORS
from gpuop.model.driver_resources import parse_driver_spec
from gpuop.model.helm_objects import OWN_DEPLOYMENT
from gpuop.model.inputs import Inputs, own_pod
from gpuop.model.names import Manifest
from gpuop.model.policy import parse_spec

T = TypeVar("T")


def lay_over(reading: Reading, inputs: Inputs, released: Sequence[Manifest]) -> list[ObjectChange]:
    """`released` are the objects of a Helm release that the inputs replace: those that they lack are deleted."""
    view, changes = reading.view, list[ObjectChange]()
    policies = {name: given.as_written(spec) for name, (_, spec) in inputs.policies.items()}
    drivers = {name: given.as_written(parse_driver_spec(each["spec"])) for name, each in inputs.drivers.items()}
    for cache, specs, parse in ((view.policies, policies, parse_spec), (view.drivers, drivers, parse_driver_spec)):
        after = {name: given.with_spec(cache.items.get(name), name, spec) for name, spec in specs.items()}
        changes += _lay(cache, after, partial(given.spec_fields, parse=parse), released)
    changes += _lay(view.config_maps, inputs.config_maps, given.config_map_fields, released)
    nodes = {name: given.node_after(view.nodes.items.get(name), each) for name, each in inputs.nodes.items()}
    changes += _lay(view.nodes, nodes, given.node_fields, ())
    running = reading.deployment and own_pod(reading.deployment)
    if running and inputs.own_pod and (fields := given.own_pod_fields(running, inputs.own_pod)):
        changes.append(ObjectChange("update", "Deployment", OWN_DEPLOYMENT, fields))
    view.ours[SERVICE_MONITORS.kind].is_served |= inputs.has_service_monitors
    _collect_garbage(view, [each for each in released if each["kind"] == "ClusterPolicy"])
    return changes


def _lay(
    cache: Cache[T],
    after: Mapping[str, T],
    fields_of: Callable[[T, T], list[FieldChange]],
    released: Sequence[Manifest],
) -> Iterator[ObjectChange]:
    kind = cache.resource.kind
    for name, value in after.items():
        if (live := cache.items.get(name)) is None:
            yield ObjectChange("create", kind, name)
        elif fields := fields_of(live, value):
            yield ObjectChange("update", kind, name, fields)
        cache.pretend(name, value)
    for name in (each["metadata"]["name"] for each in released if each["kind"] == kind):
        if name not in after:
            yield ObjectChange("delete", kind, name)
            cache.pretend(name, None)


def _collect_garbage(view: View, policies: Sequence[Manifest]) -> None:
    gone = {each["metadata"]["uid"] for each in policies if each["metadata"]["name"] not in view.policies.items}
    for cache in view.ours.values():
        for name, live in list(cache.items.items()):
            if any(owner["uid"] in gone for owner in live["metadata"].get("ownerReferences", ())):
                cache.pretend(name, None)
