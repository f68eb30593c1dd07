"""Requests to the API server, with objects as plain dictionaries."""

import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import httpx2 as httpx
import msgspec
from lightkube.core.exceptions import ConfigError

from gpuop.kube.connection import open_connection
from gpuop.kube.errors import ApiError, Unreachable
from gpuop.kube.resources import PODS, Resource

Object = dict[str, Any]

_TIMEOUT = 35.0
"""Just above the longest that an admission webhook may take."""
_PAGE = 250


class Client:
    def __init__(self, field_manager: str, kubeconfig: Path | None = None, context: str | None = None) -> None:
        self._http, self.context_namespace = open_connection(kubeconfig, context)
        self._manager = {"fieldManager": field_manager}
        self.may_write: Callable[[], bool] = lambda: True
        """Asked just before each write, so that a deposed leader starts none."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def get(self, resource: Resource, name: str, namespace: str = "") -> Object | None:
        try:
            return await self._request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def text(self, path: str, params: Mapping[str, str] = {}, accept: str = "*/*") -> str:
        """What is not a plain object: a log, or another form of a list."""
        with self._translated_errors():
            response = await self._http.get(path, params=params, headers={"Accept": accept}, timeout=_TIMEOUT)
            if not response.is_success:
                raise _refusal(response)
            return response.content.decode(errors="replace")

    async def pages(self, resource: Resource, namespace: str = "", **selectors: str) -> AsyncIterator[Object]:
        """One consistent list, a page at a time, so that a large one never sits in memory whole."""
        params = {**selectors, "limit": str(_PAGE)}
        while True:
            page = await self._request("GET", resource.path(namespace), params)
            for item in page["items"]:
                item["apiVersion"], item["kind"] = resource.api_version, resource.kind
            yield page
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def list_all(self, resource: Resource, namespace: str = "", **selectors: str) -> list[Object]:
        return [item async for page in self.pages(resource, namespace, **selectors) for item in page["items"]]

    async def list_served(self, resource: Resource, namespace: str = "", **selectors: str) -> list[Object]:
        """Nothing for a kind that the cluster does not have."""
        try:
            return await self.list_all(resource, namespace, **selectors)
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    async def watch(
        self, resource: Resource, namespace: str, version: str, seconds: int, **selectors: str
    ) -> AsyncIterator[tuple[str, Object]]:
        """Events until the server ends the watch. One that falls silent raises soon after it should have."""
        params = {
            **selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        timeout = httpx.Timeout(_TIMEOUT, read=seconds + 5)
        with self._translated_errors():
            async with self._http.stream("GET", resource.path(namespace), params=params, timeout=timeout) as response:
                if response.is_error:
                    await response.aread()
                    raise _refusal(response)
                async for line in _lines(response.aiter_bytes()):
                    event = msgspec.json.decode(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield event["type"], event["object"]

    async def create(self, resource: Resource, body: Object, name: str = "", subresource: str = "") -> Object:
        path = resource.path(body["metadata"].get("namespace", ""), name, subresource)
        return await self._write("POST", path, body)

    async def replace(self, resource: Resource, body: Object) -> Object:
        return await self._write("PUT", _path_of(resource, body), body)

    async def apply(self, resource: Resource, body: Object, *, force: bool = True, manager: str = "") -> Object:
        params = ({"force": "true"} if force else {}) | ({"fieldManager": manager} if manager else {})
        return await self._write("PATCH", _path_of(resource, body), body, "apply-patch+yaml", params)

    async def patch(
        self, resource: Resource, name: str, patch: Object | list[Object], namespace: str = "", subresource: str = ""
    ) -> Object:
        """A list is a JSON patch, a dictionary a merge patch."""
        content_type = "json-patch+json" if isinstance(patch, list) else "merge-patch+json"
        return await self._write("PATCH", resource.path(namespace, name, subresource), patch, content_type)

    async def delete(self, resource: Resource, seen: Object, **options: object) -> None:
        """Deletes that very object, and no successor of the same name."""
        body = {"preconditions": {"uid": seen["metadata"]["uid"]}, "propagationPolicy": "Background", **options}
        try:
            await self._write("DELETE", _path_of(resource, seen), body)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def evict(self, namespace: str, name: str, uid: str) -> None:
        """Raises if a disruption budget forbids it."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        try:
            await self.create(PODS, body, name, "eviction")
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def _write(
        self, method: str, path: str, body: object, content_type: str = "json", params: Mapping[str, str] = {}
    ) -> Object:
        if not self.may_write():
            raise Unreachable("not the leader")
        return await self._request(method, path, {**self._manager, **params}, body, content_type)

    async def _request(
        self, method: str, path: str, params: Mapping[str, str] = {}, body: object = None, content_type: str = "json"
    ) -> Object:
        with self._translated_errors():
            response = await self._http.request(
                method,
                path,
                params=params,
                content=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": f"application/{content_type}"},
                timeout=_TIMEOUT,
            )
            if not response.is_success:
                raise _refusal(response)
            return msgspec.json.decode(response.content, type=Object)

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, ssl.SSLError, msgspec.DecodeError, ConfigError) as error:
            raise Unreachable(f"cannot reach {self._http.base_url}: {error or type(error).__name__}") from error


def _path_of(resource: Resource, body: Object) -> str:
    return resource.path(body["metadata"].get("namespace", ""), body["metadata"]["name"])


def _refusal(response: httpx.Response) -> ApiError:
    try:
        status = response.json()
        causes = status.get("details", {}).get("causes", ())
        budgets = [
            each["message"].partition(" needs")[0] for each in causes if each.get("reason") == "DisruptionBudget"
        ]
        message = f"{budgets[0]} forbids it" if budgets else str(status["message"])
    except (ValueError, KeyError, TypeError, AttributeError):
        message = response.text[:300].strip() or response.reason_phrase
    retry_after = response.headers.get("Retry-After", "")
    return ApiError(response.status_code, message, float(retry_after) if retry_after.isdecimal() else 0.0)


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Whole lines of any length. A line that the stream's end cuts short is dropped."""
    begun: list[bytes] = []
    async for chunk in chunks:
        *complete, rest = chunk.split(b"\n")
        for line in complete:
            yield b"".join((*begun, line))
            begun = []
        begun.append(rest)
