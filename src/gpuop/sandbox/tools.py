"""Installs etcd, Kubernetes and Helm from conda-forge into the user's cache, on first use."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

from gpuop.sandbox.errors import SandboxError

DEFAULT_KUBERNETES = "1.34"


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpuop"


def install() -> Path:
    """The directory that holds the programs."""
    version = os.environ.get("GPUOP_SANDBOX_KUBERNETES", DEFAULT_KUBERNETES)
    prefix = cache_directory() / f"kubernetes-{version}"
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.mkdir(parents=True, exist_ok=True)
        with (cache_directory() / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Installing Kubernetes {version} and etcd into {prefix}, once", file=sys.stderr)
                asyncio.run(_download(version, prefix))
                complete.touch()
    return prefix / "bin"


async def _download(version: str, prefix: Path) -> None:
    import rattler

    packages = [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd", "kubernetes-helm"]
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=cache_directory() / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache_directory() / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(f"cannot install Kubernetes {version} from conda-forge: {error}") from None
