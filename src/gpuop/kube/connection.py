"""From a kubeconfig, or a pod's service account, to an authenticated HTTP client."""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2 as httpx
import msgspec
import yaml
from lightkube.config import client_adapter
from lightkube.config.kubeconfig import KubeConfig, SingleConfig
from lightkube.config.models import User, UserExec
from lightkube.core.exceptions import ConfigError

from gpuop.kube.errors import BadKubeconfig, Unreachable

_FILE_SETTINGS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_UNUSABLE = (
    ConfigError,
    OSError,
    KeyError,
    TypeError,
    ValueError,
    httpx.InvalidURL,
    msgspec.ValidationError,
    yaml.YAMLError,
)


def open_connection(kubeconfig: Path | None, context: str | None) -> tuple[httpx.AsyncClient, str]:
    """The client and the context's namespace, found in kubectl's order."""
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    paths = [kubeconfig] if kubeconfig else listed
    try:
        if not paths and "KUBERNETES_SERVICE_HOST" in os.environ:
            config, raw_cluster = KubeConfig.from_service_account().get(), dict[str, Any]()
        else:
            config, raw_cluster = _from_files(paths or [Path.home() / ".kube/config"], context)
        assert config is not None
        return _client(config, raw_cluster), config.context.namespace or ""
    except _UNUSABLE as error:
        where = os.pathsep.join(map(str, paths)) or "the default kubeconfig"
        what = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise BadKubeconfig(f"cannot use {where}: {what}. Check it with: kubectl config view") from None


def _from_files(paths: list[Path], context: str | None) -> tuple[SingleConfig | None, dict[str, Any]]:
    """Several files merge as in kubectl: the first to name something wins."""
    present = [path for path in paths if path.is_file()]
    if not present:
        raise BadKubeconfig(f"no kubeconfig at {paths[0]}; set KUBECONFIG or pass --kubeconfig")
    entries: dict[str, dict[str, Any]] = {"cluster": {}, "context": {}, "user": {}}
    for path in present:
        content = dict(yaml.safe_load(path.read_bytes()) or {})
        context = context or content.get("current-context")
        for section, found in entries.items():
            for entry in content.get(f"{section}s") or ():
                settings = dict(entry[section] or {})
                settings |= {
                    key: str(path.parent.resolve() / settings[key]) for key in _FILE_SETTINGS if key in settings
                }
                found.setdefault(entry["name"], settings)
    merged = {
        f"{section}s": [{"name": name, section: settings} for name, settings in found.items()]
        for section, found in entries.items()
    }
    config = KubeConfig.from_dict(merged).get(context or None)
    return config, entries["cluster"][config.context.cluster] if config else {}


def _client(config: SingleConfig, raw_cluster: dict[str, Any]) -> httpx.AsyncClient:
    server = urlsplit(config.cluster.server)
    # Reading the port raises ValueError unless it is one.
    if server.scheme not in ("http", "https") or not server.hostname or server.port == 0:
        raise ValueError(f"the server {config.cluster.server!r} is not a URL such as https://host:6443")
    user = config.user or User()
    tls = client_adapter.verify_cluster(config.cluster, user, config.abs_file)
    # Python 3.13 turned this on, and it refuses the certificates of many older clusters.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    server_name = raw_cluster.get("tls-server-name")

    async def name_the_server(request: httpx.Request) -> None:
        request.extensions = {**request.extensions, "sni_hostname": server_name}

    return httpx.AsyncClient(
        base_url=config.cluster.server,
        verify=tls,
        auth=_ExecAuth(user.exec) if user.exec else client_adapter.user_auth(user),
        proxy=raw_cluster.get("proxy-url"),
        # As in Go, no proxy from the environment applies to loopback.
        trust_env=httpx.URL(config.cluster.server).host not in ("127.0.0.1", "localhost", "::1"),
        event_hooks={"request": [name_the_server] if server_name else []},
        headers={"User-Agent": "gpuop", "Accept": "application/json"},
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
    )


class _ExecAuth(httpx.Auth):
    """A credential plugin of any API version; lightkube refuses v1, which EKS and GKE use."""

    def __init__(self, plugin: UserExec) -> None:
        self._plugin = plugin
        self._token = ""
        self._lock = asyncio.Lock()

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        token = await self._token_other_than("")
        request.headers["Authorization"] = f"Bearer {token}"
        if (yield request).status_code == 401:
            request.headers["Authorization"] = f"Bearer {await self._token_other_than(token)}"
            yield request

    async def _token_other_than(self, refused: str) -> str:
        async with self._lock:
            if self._token == refused:
                self._token = await self._run_plugin()
            return self._token

    async def _run_plugin(self) -> str:
        plugin = self._plugin
        request = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": {"interactive": False}}
        env = os.environ | {each.name: each.value for each in plugin.env or ()}
        try:
            process = await asyncio.create_subprocess_exec(
                plugin.command,
                *plugin.args or (),
                env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
            output, _ = await process.communicate()
            return str(json.loads(output)["status"]["token"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            hint = f" {plugin.installHint}" if plugin.installHint else ""
            raise Unreachable(f"the credential plugin {plugin.command} gave no token ({error}).{hint}") from None
