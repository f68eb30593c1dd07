"""Requests to the API server, with objects as plain dictionaries."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

import msgspec

from gpuop.kube.connection import Connection
from gpuop.kube.decoding import WHOLE, Decoder
from gpuop.kube.decoding import Object as Object
from gpuop.kube.errors import ApiError, Unreachable, error_from_status, tolerating
from gpuop.kube.racing import first_result
from gpuop.kube.resources import PODS, Resource

FROM_MEMORY = {"resourceVersion": "0"}
"""Asks for a list from the API server's watch cache, which may be a moment out of date.

Any other list may make etcd read every object, even if a selector picks only a few.
"""
_JSON = {"Accept": "application/json"}
_NAMES = Decoder({})
_PAGE = 100
_CHEAP_TO_SCAN, _SECONDS_TO_SCAN_ONE = 500, 0.0005
_LONGEST_WAIT_FOR_MEMORY = 10.0
"""The etcd of many installers, such as kubeadm, brings the watch cache up to date every 5 s."""
_ASK_AGAIN_SECONDS, _RECOUNT_SECONDS = 0.5, 60.0


class Client:
    """Reads, watches and writes objects on one API server. A failed request raises ApiError.

    A throttled request is sent again after the wait that the server asks for, unless `retries_throttled` is off.
    """

    def __init__(
        self,
        field_manager: str,
        kubeconfig: Path | None = None,
        context: str | None = None,
        *,
        retries_throttled: bool = True,
    ) -> None:
        self._connection = Connection(kubeconfig, context, lambda: self.may_write(), retries_throttled)
        self.context_namespace = self._connection.namespace
        self._manager = {"fieldManager": field_manager}
        self._scanning = asyncio.Lock()
        self._counts: dict[tuple[Resource, str], tuple[int, float]] = {}
        self.may_write: Callable[[], bool] = lambda: True
        """Called just before each write, so that a process that has lost the leadership sends no more writes."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    def now(self) -> float:
        """Returns the time in Unix seconds by the API server's clock, which is the one that stamps objects."""
        return time.time() + self._connection.clock_offset

    async def get(self, resource: Resource, name: str, namespace: str = "") -> Object | None:
        with tolerating(404):
            return await self._read(resource.path(namespace, name), {}, WHOLE.object)
        return None

    async def text(self, path: str, params: Mapping[str, str] = {}, accept: str = "*/*") -> str:
        """Reads a response that is not a plain object, such as a log or a list in another format."""
        async with self._connection.answer("GET", path, params, {"Accept": accept}) as response:
            return (await response.read()).decode(errors="replace")

    async def from_pod(self, namespace: str, name: str, port: int, path: str, most_bytes: int) -> str | None:
        """Reads a page that a pod serves, through the API server's proxy. Returns None if it is too long."""
        url, body = PODS.path(namespace, f"{name}:{port}", "proxy") + path, bytearray()
        async with self._connection.answer("GET", url, {}, {"Accept": "*/*"}) as response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > most_bytes:
                    return None
        return body.decode(errors="replace")

    async def pages(
        self, resource: Resource, namespace: str = "", decoder: Decoder = WHOLE, /, **selectors: str
    ) -> AsyncIterator[Object]:
        """Yields one consistent list, a page at a time, so that a large list never sits in memory whole."""
        if FROM_MEMORY.items() <= selectors.items():
            async with self._connection.answer("GET", resource.path(namespace), selectors, _JSON) as response:
                async for part in decoder.parts(response.content.iter_any()):
                    yield _completed(part, resource)
            return
        params = {"limit": str(_PAGE), **selectors}
        while True:
            page = await self._read(resource.path(namespace), params, decoder.page)
            yield _completed(page, resource)
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def list_all(self, resource: Resource, namespace: str = "", **selectors: str) -> list[Object]:
        return [item async for page in self.pages(resource, namespace, **selectors) for item in page["items"]]

    async def list_few(self, resource: Resource, namespace: str = "", **selectors: str) -> list[Object]:
        """Lists the few objects that selectors pick out of thousands. The result is as current as `list_all`'s.

        For such a list, a server before 1.31 or over an old etcd reads every object from etcd. The server's watch
        cache has an index, but is known to be current only after the next change of this kind. So we wait for the
        watch cache about as long as etcd would take, but at most 10 s, and then ask etcd too. Only one list at a time
        asks etcd, because several such scans together stall the whole API server, and none of them ends in time.
        """
        count = await self._recent_count(resource, namespace)
        if count <= _CHEAP_TO_SCAN:
            return await self.list_all(resource, namespace, **selectors)
        version = await self._current_version(resource, namespace)

        async def from_memory() -> list[Object]:
            as_current = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan", "limit": "0"}
            while True:
                # The server waits 3 s for its cache, and then answers 504.
                with tolerating(504):
                    return await self.list_all(resource, namespace, **selectors, **as_current)
                await asyncio.sleep(_ASK_AGAIN_SECONDS)

        async def from_etcd() -> list[Object]:
            await asyncio.sleep(min(count * _SECONDS_TO_SCAN_ONE, _LONGEST_WAIT_FOR_MEMORY))
            async with self._scanning:
                return await self.list_all(resource, namespace, **selectors)

        return await first_result(from_memory(), from_etcd())

    async def count(self, resource: Resource, namespace: str = "") -> int:
        """Counts the objects. There is no selector, because the server reports `remainingItemCount` only without."""
        page = await self._read(resource.path(namespace), {"limit": "1"}, _NAMES.page)
        return len(page.get("items") or ()) + int(page.get("metadata", {}).get("remainingItemCount", 0))

    async def _recent_count(self, resource: Resource, namespace: str) -> int:
        """A large count is kept for a while, because etcd visits every key to make it."""
        count, counted_at = self._counts.get((resource, namespace), (0, 0.0))
        if count <= _CHEAP_TO_SCAN or time.monotonic() > counted_at + _RECOUNT_SECONDS:
            count = await self.count(resource, namespace)
            self._counts[resource, namespace] = count, time.monotonic()
        return count

    async def _current_version(self, resource: Resource, namespace: str) -> str:
        """Returns the resourceVersion of a current list. For one name, which need not exist, etcd reads one key."""
        page = await self._read(
            resource.path(namespace or "default"), {"fieldSelector": "metadata.name=none"}, _NAMES.page
        )
        return str(_completed(page, resource)["metadata"]["resourceVersion"])

    async def list_served(self, resource: Resource, namespace: str = "", **selectors: str) -> list[Object]:
        """Lists like `list_all`, but returns an empty list for a kind that the cluster does not serve."""
        with tolerating(404):
            return await self.list_all(resource, namespace, **selectors)
        return []

    async def watch(
        self,
        resource: Resource,
        namespace: str,
        version: str,
        seconds: int,
        decoder: Decoder = WHOLE,
        /,
        **selectors: str,
    ) -> AsyncIterator[tuple[str, Object]]:
        """Yields events until the server ends the watch. A silent watch raises soon after it should have ended."""
        params = {
            **selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        path = resource.path(namespace)
        async with self._connection.answer("GET", path, params, _JSON, silence=seconds + 5) as response:
            async for line in _lines(response.content.iter_any()):
                event = decoder.event(line)
                if event["type"] == "ERROR":
                    raise error_from_status(event["object"].get("code", 500), msgspec.json.encode(event["object"]))
                yield event["type"], event["object"]

    async def create(
        self, resource: Resource, body: Object, name: str = "", subresource: str = "", *, dry_run: bool = False
    ) -> Object:
        path = resource.path(body["metadata"].get("namespace", ""), name, subresource)
        return await self._write("POST", path, body, params={"dryRun": "All"} if dry_run else {})

    async def replace(self, resource: Resource, body: Object) -> Object:
        return await self._write("PUT", _path_of(resource, body), body)

    async def apply(self, resource: Resource, body: Object, *, force: bool = True, manager: str = "") -> Object:
        params = ({"force": "true"} if force else {}) | ({"fieldManager": manager} if manager else {})
        return await self._write("PATCH", _path_of(resource, body), body, "apply-patch+yaml", params)

    async def patch(
        self,
        resource: Resource,
        name: str,
        patch: Object | list[Object],
        namespace: str = "",
        subresource: str = "",
        decoder: Decoder = WHOLE,
    ) -> Object:
        """Sends a list as a JSON patch, and a dictionary as a merge patch."""
        content_type = "json-patch+json" if isinstance(patch, list) else "merge-patch+json"
        return await self._write("PATCH", resource.path(namespace, name, subresource), patch, content_type, {}, decoder)

    async def patch_status(self, resource: Resource, name: str, patch: Object) -> Object:
        """Sends a strategic merge patch, which replaces a condition by its type and leaves the others alone."""
        return await self._write("PATCH", resource.path("", name, "status"), patch, "strategic-merge-patch+json")

    async def delete(self, resource: Resource, seen: Object, **options: object) -> None:
        """Deletes the object with the UID of `seen`, if it still exists, but never a newer one of the same name."""
        body = {"preconditions": {"uid": seen["metadata"]["uid"]}, "propagationPolicy": "Background", **options}
        metadata = seen["metadata"]
        async with self._tolerating_gone(resource, metadata.get("namespace", ""), metadata["name"], metadata["uid"]):
            await self._write("DELETE", _path_of(resource, seen), body)

    async def evict(self, namespace: str, name: str, uid: str) -> None:
        """Evicts the pod with this UID, if it still exists. Raises if a PodDisruptionBudget forbids the eviction."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        async with self._tolerating_gone(PODS, namespace, name, uid):
            await self.create(PODS, body, name, "eviction")

    @asynccontextmanager
    async def _tolerating_gone(self, resource: Resource, namespace: str, name: str, uid: str) -> AsyncIterator[None]:
        """Suppresses the error that a deletion gets when the object with this UID no longer exists."""
        try:
            with tolerating(404):
                yield
        except ApiError as error:
            if error.status != 409:
                raise
            # A failed UID precondition has the same reason as any other conflict, such as one over a
            # PodDisruptionBudget's counts, which leaves the object in place.
            live = await self.get(resource, name, namespace)
            if live and live["metadata"]["uid"] == uid:
                raise

    async def _write(
        self,
        method: str,
        path: str,
        body: object,
        content_type: str = "json",
        params: Mapping[str, str] = {},
        decoder: Decoder = WHOLE,
    ) -> Object:
        headers, params = _JSON | {"Content-Type": f"application/{content_type}"}, {**self._manager, **params}
        async with self._connection.answer(method, path, params, headers, msgspec.json.encode(body)) as response:
            return decoder.object(await response.read())

    async def _read(self, path: str, params: Mapping[str, str], decode: Callable[[bytes], Object]) -> Object:
        async with self._connection.answer("GET", path, params, _JSON) as response:
            return decode(await response.read())


def _completed(page: Object, resource: Resource) -> Object:
    if "metadata" not in page:
        raise Unreachable(f"the answer for {resource.plural} is no list; is the server a Kubernetes API server?")
    page["items"] = page.get("items") or []
    for item in page["items"]:
        item["apiVersion"], item["kind"] = resource.api_version, resource.kind
    return page


def _path_of(resource: Resource, body: Object) -> str:
    return resource.path(body["metadata"].get("namespace", ""), body["metadata"]["name"])


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields whole lines of any length. A line that the stream's end cuts short is dropped."""
    begun: list[bytes] = []
    async for chunk in chunks:
        # `find` is several times as fast as `split`, which looks at each byte in turn.
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            yield b"".join((*begun, chunk[start:end]))
            begun, start = [], end + 1
        begun.append(chunk[start:])
