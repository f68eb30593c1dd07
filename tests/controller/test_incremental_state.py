"""The desired state that is kept up to date event by event equals the one computed afresh from the same objects.

The fresh one shares no labels and no verdict among alike nodes.
"""

import random
from dataclasses import replace
from unittest.mock import patch

import pytest

from gpuop.base import names
from gpuop.commands.plan.dry_run import as_applied
from gpuop.controller.cluster_cache import ClusterCache
from gpuop.controller.desired.state import DesiredState
from gpuop.gpu.health_report import HealthReport
from gpuop.maintenance.protection.labels import LabelRules
from gpuop.observed.config_map import ConfigMap
from gpuop.observed.node import Node, Taint
from gpuop.observed.operand_pod import Pod, PodState
from gpuop.observed.upgrade_record import DriverRevision, Phase, UpgradeRecord
from gpuop.sandbox.nodes import GPU_LABEL
from tests.helpers import node

NAMESPACE, STARTUP_TAINT = "gpus", "example.com/starting"
NODES = ("a", "b", "c", "d")
UPGRADES = {"upgradePolicy": {"autoUpgrade": True, "maxUnavailable": 2}}
ONLY_A = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]}
ON_ONE_NODE = {"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ONLY_A}}}}
SPECS = (
    {},
    {"driver": {"podPatch": ON_ONE_NODE}},
    {"driver": UPGRADES, "startupTaint": STARTUP_TAINT},
    {"driver": UPGRADES | {"version": "570.1.2"}, "devicePlugin": {"config": {"name": "configs", "default": "one"}}},
    {"devicePlugin": {"version": "v9", "config": {"name": "configs"}}, "migManager": {"config": {"name": "layouts"}}},
    {"driver": {"useNvidiaDriverCRD": True}, "startupTaint": STARTUP_TAINT},
    {"driver": {"usePrecompiled": True, "version": "570"}, "cdi": {"enabled": False}},
    {"daemonsets": {"nodeSelector": {"team": "x"}}},
    {"driver": {"enabled": "invalid"}},
)
LABELS = {
    "team": ("x", "y"),
    names.OS_VERSION: ("22.04", "24.04"),
    names.DEPLOY_OPERANDS: ("false", "true"),
    names.DEPLOY + "driver": ("false", "true"),
    names.DEPLOY + "device-plugin": ("paused-for-driver-upgrade", "true"),
    names.PLUGIN_CONFIG: ("one", "two", "missing"),
    names.MIG_CAPABLE: ("true",),
    names.MIG_CONFIG: ("all-disabled", "custom"),
    names.UPGRADE_SKIP: ("true",),
}
CONFIG_MAPS = {
    "configs": ({"one": "version: v1"}, {"one": "version: v1", "two": "version: v1"}, {"one": "version: v7"}),
    **dict.fromkeys(
        ("layouts", "a-mig-config", "b-mig-config"),
        tuple(
            {"config.yaml": f"version: v1\nmig-configs: {{{name}: [{{devices: all, mig-enabled: false}}]}}"}
            for name in ("all-disabled", "custom")
        ),
    ),
}


def edited(entries, changes):
    return {key: value for key, value in {**entries, **changes}.items() if value is not None}


class History:
    """Makes random events. Some are the operator's own writes, without which no node would get far."""

    def __init__(self, seed):
        self.rng, self.serial = random.Random(seed), 0
        self.cluster = ClusterCache(None, NAMESPACE)
        self.kept = DesiredState(self.cluster, NAMESPACE, {})
        self.change_policy(SPECS[seed % len(SPECS)])

    def _resource(self, name, spec):
        self.serial += 1
        return {"metadata": {"name": name, "uid": name, "generation": self.serial}, "spec": spec}

    def _edit_node(self, name, labels=(), annotations=(), **facts):
        live = self.cluster.nodes.items.get(name) or Node.from_manifest(node(name))
        labels, annotations = edited(live.labels, dict(labels)), edited(live.annotations, dict(annotations))
        self.cluster.nodes.pretend(name, replace(live, labels=labels, annotations=annotations, **facts))

    def change_policy(self, spec=None):
        spec = self.rng.choice((*SPECS, None)) if spec is None else spec
        self.cluster.policies.pretend("policy", None if spec is None else self._resource("policy", spec))

    def change_driver(self):
        name, rng = self.rng.choice(("first", "second")), self.rng
        spec = {"version": rng.choice(("570.1.2", "580.1.2")), "nodeSelector": rng.choice(({}, {"team": "x"}))}
        self.cluster.drivers.pretend(name, rng.choice((None, *[self._resource(name, spec)] * 3)))

    def change_config_map(self):
        name = self.rng.choice(list(CONFIG_MAPS))
        data = self.rng.choice((*CONFIG_MAPS[name], None))
        self.cluster.config_maps.pretend(name, data and ConfigMap.from_manifest({"data": data}))

    def change_node(self):
        rng, name, key = self.rng, self.rng.choice(NODES), self.rng.choice(list(LABELS))
        origin = rng.choice((None, DriverRevision("older-pool", "digest")))
        record = UpgradeRecord(rng.choice(list(Phase)), origin=origin, failure=rng.choice(("", "", "It broke.")))
        # The time is given, so that the result does not depend on when it is computed.
        unseen = {names.NO_GPU_SINCE: rng.choice(("2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"))}
        edits = (
            *[{"labels": {key: rng.choice((*LABELS[key], None))}}] * 6,
            *[{"labels": {names.MIG_CAPABLE: "true", names.MIG_CONFIG: "custom"}}] * 2,
            {"labels": {GPU_LABEL: None}, "annotations": unseen},
            *[{"labels": {GPU_LABEL: "true"}}] * 2,
            {"annotations": {names.UPGRADE: rng.choice((None, record.annotation()))}},
            {"annotations": {names.HEALTH: HealthReport(name, warnings=rng.choice(((), ("it is hot",)))).annotation()}},
            {"ready": rng.random() < 0.7, "cordoned": rng.random() < 0.3},
            {"taints": (Taint(rng.choice((STARTUP_TAINT, "other")), "", "NoSchedule"),), "offers_gpus": True},
        )
        if rng.random() < 0.05:
            self.cluster.nodes.pretend(name, None)
        else:
            self._edit_node(name, **rng.choice(edits))

    def change_pods(self):
        rng, name, live = self.rng, self.rng.choice(NODES), list(self.cluster.ours["DaemonSet"].items.values())
        for daemonset in rng.sample(live, rng.randint(0, len(live))):
            metadata = daemonset["spec"]["template"]["metadata"] | {"name": f"{daemonset['metadata']['name']}-{name}"}
            metadata["ownerReferences"] = [{"kind": "DaemonSet", "name": daemonset["metadata"]["name"]}]
            pod = Pod.from_manifest({"metadata": metadata, "spec": {"nodeName": name}})
            state = rng.choice((*[PodState.READY] * 12, *PodState))
            self.cluster.pods.pretend(pod.name, replace(pod, state=state) if rng.random() < 0.85 else None)

    def change_foreign_driver(self):
        self.cluster.foreign_pods.pretend("elsewhere/driver", self.rng.choice((*NODES, None, None, None)))

    def delete_an_object(self):
        for key in self.rng.sample(keys := list(self.cluster.live_keys()), min(1, len(keys))):
            self.cluster.ours[key.kind].pretend(key.name, None)

    def write_objects(self):
        desired = self.kept.objects.desired
        for key in [*self.cluster.live_keys(), *desired.objects]:
            if key not in desired.withheld and self.rng.random() < 0.9:
                wanted = desired.objects.get(key)
                live = wanted and as_applied(wanted | {"metadata": wanted["metadata"] | {"generation": 1}})
                self.cluster.ours[key.kind].pretend(key.name, live)

    def write_nodes(self):
        for name, live in list(self.cluster.nodes.items.items()):
            desired = self.kept.nodes.of(live)
            self._edit_node(name, desired.labels, desired.annotations)

    def step(self):
        weights = {
            self.change_node: 10,
            self.change_pods: 8,
            self.write_nodes: 4,
            self.write_objects: 3,
            self.change_config_map: 3,
            self.change_driver: 1,
            self.change_foreign_driver: 1,
            self.delete_an_object: 1,
            self.change_policy: 1,
        }
        events = self.rng.choices(list(weights), list(weights.values()), k=self.rng.randint(1, 3))
        for event in events:
            event()
        self.kept.refresh(self.cluster.take_changes())
        return [event.__name__ for event in events]

    def afresh(self):
        cluster = ClusterCache(None, NAMESPACE)
        for source, copy in zip(self.cluster.caches, cluster.caches, strict=True):
            for key, value in source.items.items():
                copy.pretend(key, value)
        state = DesiredState(cluster, NAMESPACE, {})
        with patch.object(LabelRules, "read_name_or_pods", True):
            state.refresh(cluster.take_changes())
            return summary(state, cluster)


def summary(state, cluster):
    """Returns everything that the writers read. Without a valid policy, they write only what is wrong with it."""
    if state.policy.spec is None:
        return {"policy": (state.policy.revision, state.policy.mistakes)}
    return {
        "policy": (state.policy.revision, state.policy.spec, state.policy.drivers),
        "nodes": (state.nodes.with_operands, state.labels.unwritten),
        "labels": {name: state.labels.of(each) for name, each in cluster.nodes.items.items()},
        "pools": (
            state.nodes.pools.placements,
            state.nodes.pools.in_use,
            state.nodes.pools.gpu_nodes,
            state.nodes.pools.has_discovery,
        ),
        "objects": (state.objects.desired, state.objects.daemonsets, state.objects.targets),
        "readiness": counted(state.readiness.totals),
        "readiness by driver": {name: counted(each) for name, each in state.readiness.by_driver.items() if each.nodes},
        "upgrades": (+state.maintenance.budgets.counts, state.maintenance.budgets.is_halted),
    }


def counted(totals):
    return totals.health, totals.ready_nodes, +totals.desired_pods, +totals.ready_pods, totals.nodes_with


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(each, marks=pytest.mark.long) for each in range(4, 32))])
def test_the_kept_state_equals_a_fresh_one(seed):
    history = History(seed)
    for step in range(80):
        events = history.step()
        assert summary(history.kept, history.cluster) == history.afresh(), f"step {step}, after {events}"
