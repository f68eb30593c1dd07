"""Sends authenticated HTTP requests to the API server."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from yarl import URL

from gpuop.kube.credentials import Credentials
from gpuop.kube.errors import ApiError, BadKubeconfig, Unreachable, error_from_status
from gpuop.kube.kubeconfig import Cluster, User, find_context, named_files
from gpuop.kube.proxies import is_loopback, proxy_for
from gpuop.kube.tls import Tls, no_system_authorities, tls_for

# Importing aiohttp would otherwise spend a tenth of each program's start on two TLS contexts that we never use.
with no_system_authorities():
    import aiohttp

TIMEOUT = 35.0
"""This is just above the longest time that an admission webhook may take."""
_WRITE_LIMIT = aiohttp.ClientTimeout(TIMEOUT)
"""A write's response is short, so one timeout covers the whole request."""
_CLOCK_TOLERANCE_SECONDS = 10.0
"""A smaller difference may come from the header's whole seconds, or from an answer that was slow to be read."""
_LONGEST_WAIT = 60.0
"""A longer Retry-After is cut to this many seconds."""
_RETRIES = 10
"""How often a throttled request is sent again. kubectl gives up after as many."""


class _Connector(aiohttp.TCPConnector):
    """A connector that checks `may_write` once it has connected, just before a write is sent.

    An earlier check would not do, because connecting can take long and aiohttp repeats some writes by itself.
    """

    def __init__(self, tls: Tls, may_write: Callable[[], bool]) -> None:
        super().__init__(limit=0, ssl=tls)
        self._may_write = may_write

    async def connect(self, req: aiohttp.ClientRequest, *more: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(req, *more, **options)
        if req.method != "GET" and not self._may_write():
            connection.release()
            raise Unreachable("not the leader")
        return connection


class Connection:
    """An HTTP session with the API server that uses a kubeconfig's credentials, TLS settings and proxy."""

    def __init__(
        self,
        kubeconfig: Path | None,
        context: str | None,
        may_write: Callable[[], bool],
        retries_throttled: bool = True,
    ) -> None:
        self._may_write, self._retries = may_write, _RETRIES if retries_throttled else 0
        self.clock_offset, self._last_date = 0.0, ""
        """The seconds by which the server's clock is ahead of ours, and the Date header that last showed it."""
        paths = named_files(kubeconfig)
        try:
            found = find_context(paths, context)
            self._cluster, self.namespace = found.cluster, found.namespace
            server = _server_of(found.cluster)
            if server.user and not found.user.username:
                found.user.username, found.user.password = server.user, server.password or ""
            self._server, self._proxy = server.with_user(None), proxy_for(server, found.cluster.proxy_url)
            self._tls, self._acting_as = tls_for(found.cluster, found.user), _impersonation(found.user)
            self._credentials = Credentials(found, self._tls)
        except (OSError, ValueError) as error:
            where = os.pathsep.join(map(str, paths)) or "the default kubeconfig"
            raise BadKubeconfig(f"cannot use {where}: {error}. Check it with: kubectl config view") from None
        self._base = str(self._server).rstrip("/")
        if self._proxy and self._proxy.raw_host != (found.cluster.tls_server_name or server.raw_host):
            self._tls.proxy_host = self._proxy.raw_host

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """The session is made on first use, since it needs a running event loop."""
        is_plain = self._cluster.disable_compression or is_loopback(self._server)
        return aiohttp.ClientSession(
            connector=_Connector(self._tls, self._may_write),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=[
                ("User-Agent", "gpuop"),
                ("Accept-Encoding", "identity" if is_plain else "gzip"),
                *self._acting_as,
            ],
            proxy=self._proxy,
        )

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    @asynccontextmanager
    async def answer(
        self,
        method: str,
        path: str,
        params: Mapping[str, str],
        headers: Mapping[str, str],
        body: bytes | None = None,
        silence: float = TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request and yields its response, or raises ApiError if the response is not a success.

        A failure to connect, or to read or decode the response inside the block, raises Unreachable.
        """
        url = URL(f"{self._base}{path}?{_query(*params.items())}", encoded=True)

        async def send(authorization: str) -> aiohttp.ClientResponse:
            return await self._session.request(
                method,
                url,
                data=body,
                headers={**headers, "Authorization": authorization} if authorization else headers,
                allow_redirects=False,
                server_hostname=self._cluster.tls_server_name or None,
                timeout=_WRITE_LIMIT if body else aiohttp.ClientTimeout(None, connect=TIMEOUT, sock_read=silence),
            )

        try:
            for retries_left in range(self._retries, -1, -1):
                response = await send(used := await self._credentials.header())
                if response.status == 401:
                    # A credential plugin may return a new client certificate, which needs a new connection.
                    response.close()
                    response = await send(await self._credentials.header(refused=used))
                async with response:
                    self._compare_clocks(response.headers.get("Date", ""))
                    if 200 <= response.status < 300:
                        yield response
                        return
                    refusal = _refusal(response, await response.read())
                if not (retries_left and refusal.is_throttling):
                    raise refusal
                await asyncio.sleep(refusal.retry_after)
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise Unreachable(f"cannot reach {self._base}: {_in_words(error)}") from error

    def _compare_clocks(self, date: str) -> None:
        if date != self._last_date and (parts := parsedate_tz(date)):
            offset, self._last_date = mktime_tz(parts) - time.time(), date
            self.clock_offset = offset if abs(offset) > _CLOCK_TOLERANCE_SECONDS else 0.0


@lru_cache(maxsize=8)
def _query(*params: tuple[str, str]) -> str:
    """The result is cached, because every write has the same parameters."""
    return urlencode(params)


def _in_words(error: Exception) -> str:
    """Describes a failure without aiohttp's own message, which can hold memory addresses and a proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        is_system = not isinstance(error, aiohttp.ClientSSLError) and (error.errno or 0) > 0
        what = os.strerror(error.errno or 0) if is_system else str(error.os_error) or "the connection was closed"
        return f"{what} (the proxy)" if isinstance(error, aiohttp.ClientProxyConnectionError) else what
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy's answer was {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the answer was {error.status} {error.message}"
    return "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    header = response.headers.get("Retry-After", "")
    retry_after = min(float(header), _LONGEST_WAIT) if header.isdecimal() else 0.0
    return error_from_status(response.status, body, response.reason or str(response.status), retry_after)


def _server_of(cluster: Cluster) -> URL:
    with suppress(ValueError):
        server = URL(cluster.server)
        if server.scheme in ("http", "https") and server.host and server.port:
            return server
    raise ValueError(f"the server {cluster.server!r} is not a URL such as https://host:6443")


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *((f"Impersonate-Extra-{quote(key, safe='')}", v) for key, each in user.as_user_extra.items() for v in each),
    ]
    if not all(value.isprintable() for _, value in headers):
        raise ValueError("the user to act as has a control character in a name")
    return [(name, value) for name, value in headers if value]
