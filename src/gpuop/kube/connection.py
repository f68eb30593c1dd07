"""Authenticated HTTP to the API server."""

import base64
import ipaddress
import os
import ssl
import tempfile
import urllib.request
from asyncio import sslproto
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlencode

import aiohttp
import msgspec
import yaml
from yarl import URL

from gpuop.kube.credentials import Credentials
from gpuop.kube.errors import ApiError, BadKubeconfig, Unreachable
from gpuop.kube.kubeconfig import Cluster, User, find_context, named_files

TIMEOUT = 35.0
"""Just above the longest that an admission webhook may take."""

# asyncio gives each TLS connection a buffer of 256 KiB, and the operator holds some forty.
sslproto.SSLProtocol.max_size = 32 * 2**10


class Connection:
    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        paths = named_files(kubeconfig)
        try:
            found = find_context(paths, context)
            self._cluster, self.namespace = found.cluster, found.namespace
            self._server = _server_of(found.cluster)
            self._proxy = _proxy_for(self._server, found.cluster)
            self._tls, self._credentials = _tls(found.cluster, found.user), Credentials(found.user)
        except (OSError, KeyError, TypeError, ValueError, msgspec.ValidationError, yaml.YAMLError) as error:
            where = os.pathsep.join(map(str, paths)) or "the default kubeconfig"
            what = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise BadKubeconfig(f"cannot use {where}: {what}. Check it with: kubectl config view") from None
        self._base = str(self._server).rstrip("/")

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made on first use, since it needs a running event loop."""
        is_plain = self._cluster.disable_compression or _is_loopback(self._server)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "gpuop", "Accept-Encoding": "identity" if is_plain else "gzip"},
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
        """Only a successful one. Failing to read or decode it inside the block raises Unreachable too."""
        url = URL(f"{self._base}{path}?{urlencode(params)}", encoded=True)

        async def send(authorization: str) -> aiohttp.ClientResponse:
            return await self._session.request(
                method,
                url,
                data=body,
                headers={**headers, "Authorization": authorization} if authorization else headers,
                allow_redirects=False,
                server_hostname=self._cluster.tls_server_name or None,
                timeout=aiohttp.ClientTimeout(connect=TIMEOUT, sock_read=silence),
            )

        try:
            response = await send(used := await self._credentials.header())
            if response.status == 401:
                response.release()
                response = await send(await self._credentials.header(refused=used))
            async with response:
                if not 200 <= response.status < 300:
                    raise _refusal(response, await response.read())
                yield response
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise Unreachable(f"cannot reach {self._base}: {_in_words(error)}") from error


def _in_words(error: Exception) -> str:
    """aiohttp's own texts hold memory addresses, and a proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        is_system = not isinstance(error, aiohttp.ClientSSLError) and (error.errno or 0) > 0
        what = os.strerror(error.errno or 0) if is_system else str(error.os_error) or "the connection was closed"
        return f"{what} (the proxy)" if isinstance(error, aiohttp.ClientProxyConnectionError) else what
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the answer was {error.status} {error.message}"
    return "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    try:
        status = msgspec.json.decode(body)
        causes = status.get("details", {}).get("causes", ())
        budgets = [
            each["message"].partition(" needs")[0] for each in causes if each.get("reason") == "DisruptionBudget"
        ]
        message = f"{budgets[0]} forbids it" if budgets else str(status["message"])
    except (msgspec.DecodeError, ValueError, KeyError, TypeError, AttributeError):
        message = body.decode(errors="replace")[:300].strip() or response.reason or str(response.status)
    retry_after = response.headers.get("Retry-After", "")
    return ApiError(response.status, message, float(retry_after) if retry_after.isdecimal() else 0.0)


def _server_of(cluster: Cluster) -> URL:
    with suppress(ValueError):
        server = URL(cluster.server)
        if server.scheme in ("http", "https") and server.host and server.port:
            return server.with_user(None)
    raise ValueError(f"the server {cluster.server!r} is not a URL such as https://host:6443")


def _is_loopback(server: URL) -> bool:
    return server.host in ("127.0.0.1", "localhost", "::1")


def _proxy_for(server: URL, cluster: Cluster) -> URL | None:
    """As in Go, no proxy from the environment applies to loopback, and NO_PROXY may hold networks."""
    proxies = urllib.request.getproxies_environment()
    is_exempt = _is_loopback(server) or any(_exempts(each, server) for each in proxies.get("no", "").split(","))
    given = cluster.proxy_url or ("" if is_exempt else proxies.get(server.scheme) or proxies.get("all"))
    if not given:
        return None
    proxy = URL(given if "://" in given else f"http://{given}")
    if proxy.scheme not in ("http", "https"):
        raise ValueError(f"a {proxy.scheme} proxy is not supported; use an HTTP proxy")
    return proxy


def _exempts(entry: str, server: URL) -> bool:
    entry, host = entry.strip().lower(), server.host or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{server.port}").strip("[]").lstrip("*.")
    return entry == "*" or (bool(name) and f".{host}".endswith(f".{name}"))


def _tls(cluster: Cluster, user: User) -> ssl.SSLContext:
    authority = base64.b64decode(cluster.certificate_authority_data).decode(errors="ignore")
    tls = ssl.create_default_context(cafile=cluster.certificate_authority or None, cadata=authority or None)
    if cluster.insecure_skip_tls_verify and not (authority or cluster.certificate_authority):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    # Python 3.13 turned this on, and it refuses the certificates of many older clusters.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if user.client_certificate or user.client_certificate_data:
        with tempfile.NamedTemporaryFile() as both:
            both.write(_pem(user.client_certificate_data, user.client_certificate) + b"\n")
            both.write(_pem(user.client_key_data, user.client_key))
            both.flush()
            tls.load_cert_chain(both.name)
    return tls


def _pem(data: str, path: str) -> bytes:
    return Path(path).read_bytes() if path and not data else base64.b64decode(data)
