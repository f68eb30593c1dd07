"""Where the API server is and who we are, from kubeconfigs or a pod's service account."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from gpuop.kube.errors import BadKubeconfig

_FILE_SETTINGS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = "http://localhost:8080"
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False


class Variable(msgspec.Struct):
    name: str
    value: str


class Plugin(msgspec.Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[Variable] | None = None
    install_hint: str | None = None


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(name="tokenFile", default="")
    exec: Plugin | None = None
    username: str = ""
    password: str = ""
    auth_provider: dict[str, Any] | None = None
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""


@dataclass(frozen=True)
class Context:
    cluster: Cluster
    user: User
    namespace: str


def named_files(kubeconfig: Path | None) -> list[Path]:
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    return [kubeconfig] if kubeconfig else listed


def find_context(paths: list[Path], name: str | None) -> Context:
    """In kubectl's order."""
    if not paths and "KUBERNETES_SERVICE_HOST" in os.environ:
        return _in_cluster()
    return _from_files(paths or [Path.home() / ".kube/config"], name)


def _in_cluster() -> Context:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    # So near the server, compression costs more than it saves.
    cluster = Cluster(server, str(_SERVICE_ACCOUNT / "ca.crt"), disable_compression=True)
    namespace = (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    return Context(cluster, User(token_file=str(_SERVICE_ACCOUNT / "token")), namespace)


def _from_files(paths: list[Path], name: str | None) -> Context:
    """Several files merge as in kubectl: the first to name something wins."""
    present = [path for path in paths if path.is_file()]
    if not present:
        raise BadKubeconfig(f"no kubeconfig at {paths[0]}; set KUBECONFIG or pass --kubeconfig")
    entries: dict[str, dict[str, Any]] = {"cluster": {}, "context": {}, "user": {}}
    for path in present:
        content = dict(yaml.safe_load(path.read_bytes()) or {})
        name = name or content.get("current-context")
        for section, found in entries.items():
            for entry in content.get(f"{section}s") or ():
                settings = {key: value for key, value in dict(entry[section] or {}).items() if value}
                settings |= {
                    key: str(path.parent.resolve() / settings[key]) for key in _FILE_SETTINGS if key in settings
                }
                found.setdefault(entry["name"], settings)
    if not name:
        raise ValueError("it has no current-context, and --context names none")
    if (context := entries["context"].get(name)) is None:
        raise ValueError(f"it has no context {name!r}")
    return Context(
        msgspec.convert(entries["cluster"][context["cluster"]], Cluster),
        msgspec.convert(entries["user"][context["user"]], User) if "user" in context else User(),
        str(context.get("namespace", "")),
    )
