"""Provides the Authorization header and keeps it up to date."""

import asyncio
import base64
import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from gpuop.kube.errors import Unreachable
from gpuop.kube.kubeconfig import Context, ExecPlugin
from gpuop.kube.tls import Tls

_TOKEN_FILE_SECONDS = 60
"""How often a token file is read again.

The kubelet rotates a pod's token, but the server may go on accepting the old one, with a warning, for a year.
"""


class _Granted(msgspec.Struct, rename="camel"):
    """The token or client certificate that a credential plugin returns."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None


class _ExecCredential(msgspec.Struct):
    """The object that a credential plugin prints."""

    status: _Granted


class Credentials:
    """A kubeconfig user's credentials, which are fetched again when they may have been rotated or are refused."""

    def __init__(self, context: Context, tls: Tls) -> None:
        user = context.user
        if user.auth_provider and not (user.token_file or user.token or user.exec or user.password):
            raise ValueError("auth-provider is not supported; use an exec plugin")
        self._cluster, self._user, self._tls = context.cluster, user, tls
        self._header, self._fresh_until = "", 0.0
        self._lock = asyncio.Lock()

    async def header(self, refused: str | None = None) -> str:
        """Returns the Authorization header, which is empty for a user who has only a certificate.

        `refused` is a header that the server has just answered with 401.
        """
        if refused is None and time.monotonic() < self._fresh_until and not self._lock.locked():
            return self._header
        async with self._lock:
            if self._header == refused or time.monotonic() >= self._fresh_until:
                try:
                    self._header = await self._fetch()
                except Unreachable:
                    # The token file may be in the middle of a rotation, so keep the old header unless it was refused.
                    if refused is not None or not self._header:
                        raise
                is_from_a_file = self._user.token_file and not self._user.exec
                self._fresh_until = time.monotonic() + (_TOKEN_FILE_SECONDS if is_from_a_file else math.inf)
            return self._header

    async def _fetch(self) -> str:
        user = self._user
        if user.exec:
            return await self._ask(user.exec)
        if user.token_file:
            return _bearer(_read_token(user.token_file), f"the token file {user.token_file}")
        if user.token:
            return _bearer(user.token, "the kubeconfig")
        if user.username and user.password:
            return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
        return ""

    async def _ask(self, plugin: ExecPlugin) -> str:
        source = f"the credential plugin {plugin.command}"
        spec = {"interactive": False} | ({"cluster": self._cluster_info()} if plugin.provide_cluster_info else {})
        try:
            granted = msgspec.json.decode(await _run(plugin, spec), type=_ExecCredential).status
            if granted.client_certificate_data:
                self._tls.show(granted.client_certificate_data.encode(), (granted.client_key_data or "").encode())
        except (OSError, ValueError, msgspec.DecodeError) as error:
            hint = f" {plugin.install_hint}" if plugin.install_hint else ""
            raise Unreachable(f"{source} gave no token ({error}).{hint}") from None
        return "" if granted.client_certificate_data and not granted.token else _bearer(granted.token or "", source)

    def _cluster_info(self) -> dict[str, object]:
        info = {key: value for key, value in msgspec.to_builtins(self._cluster).items() if value}
        if path := info.pop("certificate-authority", None):
            info["certificate-authority-data"] = base64.b64encode(Path(path).read_bytes()).decode()
        for each in info.pop("extensions", ()):
            if isinstance(each, dict) and each.get("name") == "client.authentication.k8s.io/exec":
                info["config"] = each.get("extension")
        return info


def _bearer(token: str, source: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise Unreachable(f"{source} gave no token: expected one line of ASCII")
    return f"Bearer {token}"


def _read_token(path: str) -> str:
    try:
        return Path(path).read_text()
    except (OSError, ValueError) as error:
        raise Unreachable(f"cannot read the token file {path}: {getattr(error, 'strerror', error)}") from None


async def _run(plugin: ExecPlugin, spec: object) -> bytes:
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    env = os.environ | {each.name: each.value for each in plugin.env or ()}
    process = await asyncio.create_subprocess_exec(
        plugin.command,
        *plugin.args or (),
        env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        output, _ = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.kill()
        raise
    if process.returncode and not output:
        raise ValueError(f"it exited with {process.returncode}")
    return output
