"""Tests the operator while its token and its permissions change."""

import asyncio

import pytest

from gpuop.kube.client import Client
from gpuop.kube.errors import ApiError
from gpuop.kube.resources import NODES
from gpuop.sandbox.admin import wait_for
from gpuop.sandbox.credentials import cluster_of, write_kubeconfig
from tests.faults.proxy import Fault, Refusal

pytestmark = pytest.mark.long


def is_refused(story, token):
    async def ask():
        async with Client("test", story.directory / "old.kubeconfig") as client:
            await client.get(NODES, "stays")

    write_kubeconfig(story.directory / "old.kubeconfig", cluster_of(story.layout.kubeconfig), token, story.namespace)
    try:
        asyncio.run(ask())
    except ApiError as error:
        return error.status == 401
    return False


def test_a_rotated_token_is_picked_up(story, undisturbed, proxy, tmp_path):
    pod = {"serviceAccountName": "gpu-operator", "nodeName": "stays", "containers": [{"name": "c", "image": "i"}]}
    token = tmp_path / "token"
    story.begin()
    holder = story.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "holder"}, "spec": pod})
    token.write_text(old := story.token_for("gpu-operator", "holder"))
    leader = story.start_operator("--leader-elect", kubeconfig=story.kubeconfig_through(proxy, token))

    token.write_text(story.token_for("gpu-operator"))
    story.delete(holder)
    story.wait_for_status(state="ready", ready=2)
    wait_for(lambda: is_refused(story, old), "the old token to be worthless")
    story.change()
    story.ends_like(undisturbed.changed)
    assert leader.process.poll() is None


def test_a_server_that_refuses_everyone_as_it_starts_is_waited_for(story, proxy):
    refusal = 'clusterpolicies.nvidia.com is forbidden: User "gpu-operator" cannot list resource "clusterpolicies"'
    answers = iter([Refusal(503), Refusal(403, refusal), Refusal(403, refusal)])
    proxy.rule = lambda request: next(answers, None)
    operator = story.start_operator("--leader-elect", kubeconfig=story.kubeconfig_through(proxy))
    assert sum(each.get("error") == refusal for each in operator.entries()) == 2


@pytest.mark.parametrize("outage", [[], [Refusal(503)]], ids=["at once", "after an outage"])
def test_an_operator_that_may_not_list_policies_exits(story, proxy, outage):
    answers = iter(outage)
    proxy.rule = lambda request: next(answers, None)
    story.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "unbound"}})
    kubeconfig = story.kubeconfig_through(proxy, story.token_for("unbound"))
    operator = story.start_operator("--leader-elect", kubeconfig=kubeconfig, until=None)
    assert operator.process.wait(timeout=90) == 1
    assert 'cannot list resource "clusterpolicies"' in operator.entries()[-1]["msg"]
    assert any(each["msg"] == "waiting for the API server" for each in operator.entries()) == bool(outage)


def test_a_permission_taken_away_is_named(story, undisturbed, proxy):
    operator = story.installed(through=proxy)
    rules = story.get("Role", "gpu-operator")["rules"]
    fewer = [each | {"resources": [kind for kind in each["resources"] if kind != "services"]} for each in rules]
    story.patch("Role", "gpu-operator", {"rules": [each for each in fewer if each["resources"]]})
    story.change()
    assert 'cannot patch resource "services"' in story.problem("WriteRefused")["cause"]
    # Permissions are checked when a watch begins.
    proxy.break_watches(Fault.DROPPED, "/services")
    assert 'cannot watch resource "services"' in story.problem("WatchForbidden")["cause"]
    wait_for(lambda: story.get("DaemonSet", "nvidia-dcgm"), "the rest to go on")

    operator.stop()
    story.start_operator(until=None)
    wait_for(lambda: 'cannot list resource "services"' in story.problem("WatchForbidden")["cause"], "the new process")
    story.patch("Role", "gpu-operator", {"rules": rules})
    story.ends_like(undisturbed.changed)
