"""Tests of the client and the cache against the real API server, and of the work queue."""

import asyncio
import itertools
import json
import os
import re
import sys

import pytest

from gpuop.kube.cache import Cache
from gpuop.kube.client import Client
from gpuop.kube.errors import ApiError
from gpuop.kube.queue import WorkQueue
from gpuop.kube.resources import CONFIG_MAPS, NAMESPACES, Resource

TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
"""No controller lists these, so the server's counts for them are the test's own."""


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class Observed(Client):
    """A real client that notes how its lists went."""

    def __init__(self, kubeconfig):
        super().__init__("test", kubeconfig)
        self.scans, self.most_scans_at_once, self.has_seen_a_timeout = 0, 0, False
        self.version_asked_for = 0

    async def list_all(self, *arguments, **selectors):
        is_scan = "resourceVersion" not in selectors
        self.version_asked_for = int(selectors.get("resourceVersion", self.version_asked_for))
        self.scans += is_scan
        self.most_scans_at_once = max(self.most_scans_at_once, self.scans)
        try:
            return await super().list_all(*arguments, **selectors)
        except ApiError as error:
            self.has_seen_a_timeout |= error.status == 504
            raise
        finally:
            self.scans -= is_scan


class Expiring(Client):
    """A real client whose first watch is held back, and then turns out to have expired."""

    def __init__(self, kubeconfig):
        super().__init__("test", kubeconfig)
        self.expire = asyncio.Event()

    async def watch(self, *arguments, **selectors):
        if not self.expire.is_set():
            await self.expire.wait()
            raise ApiError(410, "too old resource version")
        async for event in super().watch(*arguments, **selectors):
            yield event


def test_the_cache_lists_every_page_and_misses_no_change_in_a_gap(cluster):
    async def scenario():
        async with Expiring(cluster.layout.kubeconfig) as client:

            def put(name, value):
                metadata = {"name": name, "namespace": cluster.namespace, "labels": {"test": "yes"}}
                return client.apply(
                    CONFIG_MAPS, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": value}}
                )

            made = [await put(f"c{index}", "old") for index in range(260)]
            changes = []
            cache = Cache(
                client, CONFIG_MAPS, lambda each: each["data"]["v"], lambda *change: changes.append(change),
                namespace=cluster.namespace, labels="test",
            )  # fmt: skip
            running = asyncio.create_task(cache.run())
            await cache.synced.wait()
            assert len(cache.items) == len(changes) == 260

            changes.clear()
            await client.delete(CONFIG_MAPS, made[0])
            overtaken = await put("c1", "first")
            cache.note(await put("c1", "second"))
            cache.note(overtaken)
            client.expire.set()
            await until(lambda: "c0" not in cache.items)
            large = "x" * 900_000
            await put("c2", large)
            await until(lambda: len(changes) == 3)
            assert changes == [("c1", "old", "second"), ("c0", "old", None), ("c2", "old", large)]
            running.cancel()

    asyncio.run(scenario())


def test_a_v1_exec_plugin_in_merged_kubeconfigs_is_asked_again_after_a_401(cluster, tmp_path, monkeypatch):
    config = json.loads(cluster.layout.kubeconfig.read_text())
    (tmp_path / "tokens").write_text(f"expired {config['users'][0]['user']['token']}")
    script = f"""
import itertools
import json, os, pathlib
assert json.loads(os.environ["KUBERNETES_EXEC_INFO"])["apiVersion"].endswith("/v1")
tokens = pathlib.Path({str(tmp_path / "tokens")!r})
token, _, rest = tokens.read_text().partition(" ")
tokens.write_text(rest)
print(json.dumps({{"status": {{"token": token}}}}))
"""
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", script]}
    (tmp_path / "user").write_text(json.dumps({"users": [{"name": "sandbox", "user": {"exec": plugin}}]}))
    monkeypatch.setenv(
        "KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "user", tmp_path / "absent", cluster.layout.kubeconfig]))
    )

    async def read_twice():
        async with Client("test") as client:
            return [(await client.get(NAMESPACES, "default"))["kind"] for _ in range(2)]

    assert asyncio.run(read_twice()) == ["Namespace"] * 2
    assert (tmp_path / "tokens").read_text() == ""


def test_a_client_that_may_not_write_sends_nothing(cluster):
    async def write():
        async with Client("test", cluster.layout.kubeconfig) as client:
            client.may_write = lambda: False
            await client.create(CONFIG_MAPS, {"metadata": {"name": "late", "namespace": cluster.namespace}})

    with pytest.raises(ApiError, match="not the leader"):
        asyncio.run(write())
    assert cluster.get("ConfigMap", "late") is None


def test_the_queue_merges_keys_reruns_one_that_changed_and_retries_a_failure():
    async def scenario():
        runs, release = [], asyncio.Event()

        async def handle(key):
            runs.append(key)
            if key == "slow":
                await release.wait()
            elif runs.count(key) == 1:
                raise ApiError(500, "once")

        queue = WorkQueue("test", handle, workers=3)
        running = asyncio.create_task(queue.run())
        for key in ("slow", "slow", "failing"):
            queue.add(key)
        await until(lambda: "slow" in runs)
        queue.add("slow")
        queue.add("slow")
        await until(lambda: runs.count("failing") == 2)
        assert runs.count("slow") == 1
        release.set()
        await until(lambda: runs.count("slow") == 2)
        running.cancel()

    asyncio.run(scenario())


def test_a_few_of_many_are_listed_as_they_are_now_and_from_memory_while_others_change(cluster, monkeypatch):
    def read_from_etcd():
        metrics = cluster.kubectl("get", "--raw", "/metrics")
        return float(re.search(r'storage_list_fetched_objects_total\{.*"podtemplates"\} (\S+)', metrics)[1])

    async def scenario():
        async with Observed(cluster.layout.kubeconfig) as client:

            def put(name, kind):
                metadata = {"name": name, "namespace": cluster.namespace, "labels": {"kind": kind}}
                template = {"spec": {"containers": [{"name": "main", "image": "any"}]}}
                return client.create(TEMPLATES, {"metadata": metadata, "template": template})

            async def few():
                found = await client.list_few(TEMPLATES, cluster.namespace, labelSelector="kind=few")
                return [each["metadata"]["name"] for each in found]

            for number in range(40):
                await put(f"many-{number}", "many")
            await put("first", "few")
            # Changing another kind raises the resourceVersion without reaching the watch cache of PodTemplates.
            await client.create(CONFIG_MAPS, {"metadata": {"name": "other", "namespace": cluster.namespace}})
            assert await asyncio.gather(few(), few(), few()) == [["first"]] * 3
            assert client.most_scans_at_once <= 1

            monkeypatch.setattr("gpuop.kube.client._SECONDS_TO_SCAN_ONE", 1)
            monkeypatch.setattr("gpuop.kube.client._LONGEST_WAIT_FOR_MEMORY", 60)
            await put("second", "few")
            last = await client.create(CONFIG_MAPS, {"metadata": {"name": "last", "namespace": cluster.namespace}})
            before, listing = read_from_etcd(), asyncio.create_task(few())
            # The server gives up on its cache long before a scan would be over, which is no reason to begin one.
            await until(lambda: client.has_seen_a_timeout or listing.done())
            for number in itertools.takewhile(lambda _: not listing.done(), itertools.count()):
                await put(f"more-{number}", "many")
            assert sorted(await listing) == ["first", "second"]
            assert client.version_asked_for >= int(last["metadata"]["resourceVersion"])
            assert read_from_etcd() - before < 40

    monkeypatch.setattr("gpuop.kube.client._CHEAP_TO_SCAN", 0)
    asyncio.run(scenario())
