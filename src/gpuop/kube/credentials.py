"""The Authorization header, kept fresh."""

import asyncio
import base64
import json
import math
import os
import time
from pathlib import Path

from gpuop.kube.errors import Unreachable
from gpuop.kube.kubeconfig import Plugin, User

_TOKEN_FILE_SECONDS = 60
"""The kubelet rotates a pod's token, and the server may go on taking the old one, with a warning, for a year."""


class Credentials:
    def __init__(self, user: User) -> None:
        if user.auth_provider and not (user.token_file or user.token or user.exec or user.password):
            raise ValueError("auth-provider is not supported; use an exec plugin")
        self._user, self._header, self._fresh_until = user, "", 0.0
        self._lock = asyncio.Lock()

    async def header(self, refused: str | None = None) -> str:
        """Empty for a user who has only a certificate. `refused` is one that has just met a 401."""
        async with self._lock:
            if self._header == refused or time.monotonic() >= self._fresh_until:
                self._header = await self._fetch()
                self._fresh_until = time.monotonic() + (_TOKEN_FILE_SECONDS if self._user.token_file else math.inf)
            return self._header

    async def _fetch(self) -> str:
        user = self._user
        if user.token_file:
            return f"Bearer {_read_token(user.token_file)}"
        if user.token:
            return f"Bearer {user.token.strip()}"
        if user.exec:
            return f"Bearer {await _run_plugin(user.exec)}"
        if user.username and user.password:
            return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
        return ""


def _read_token(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except (OSError, ValueError) as error:
        raise Unreachable(f"cannot read the token file {path}: {getattr(error, 'strerror', error)}") from None


async def _run_plugin(plugin: Plugin) -> str:
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": False}}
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
        return str(json.loads(output)["status"]["token"]).strip()
    except (OSError, ValueError, KeyError, TypeError) as error:
        hint = f" {plugin.install_hint}" if plugin.install_hint else ""
        raise Unreachable(f"the credential plugin {plugin.command} gave no token ({error}).{hint}") from None
