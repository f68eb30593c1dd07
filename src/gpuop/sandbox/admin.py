"""The client with which the demo and the tests read and change a sandbox's cluster."""

import asyncio
import time
from collections.abc import Callable
from typing import Self, TypeVar

from gpuop.base.names import Manifest
from gpuop.controller.kinds import DRIVERS, GPU_CLUSTERS, INCIDENTS, POLICIES
from gpuop.kube import resources
from gpuop.kube.client import Client
from gpuop.sandbox.errors import SandboxError
from gpuop.sandbox.layout import Layout
from gpuop.sandbox.nodes import FAULT, LOG, OFFERS, XID

T = TypeVar("T")

_KINDS = resources.BY_KIND | {
    each.kind: each for each in (POLICIES, DRIVERS, INCIDENTS, GPU_CLUSTERS, resources.RESOURCE_CLAIMS[0])
}


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    deadline, pause = time.monotonic() + timeout, 0.05
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)
    return result


class Admin:
    """A blocking API client with the administrator's rights. It also sets the faults of simulated nodes."""

    def __init__(self, layout: Layout, namespace: str) -> None:
        self.layout, self.namespace = layout, namespace
        self._runner = asyncio.Runner()
        self._client = Client("admin", layout.kubeconfig)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.run(self._client.__aexit__())
        self._runner.close()

    def reconnect(self) -> None:
        """Drops the open connections. The event loop runs only during a call, so it cannot see a server close one."""
        self._runner.run(self._client.__aexit__())
        self._client = Client("admin", self.layout.kubeconfig)

    def get(self, kind: str, name: str, namespace: str = "") -> Manifest | None:
        return self._runner.run(self._client.get(_KINDS[kind], name, namespace or self.namespace))

    def all(self, kind: str, labels: str = "", namespace: str = "") -> list[Manifest]:
        return self._runner.run(self._client.list_all(_KINDS[kind], namespace or self.namespace, labelSelector=labels))

    def create(self, manifest: Manifest) -> Manifest:
        return self._runner.run(self._client.create(_KINDS[manifest["kind"]], self._placed(manifest)))

    def apply(self, manifest: Manifest, manager: str = "") -> Manifest:
        return self._runner.run(self._client.apply(_KINDS[manifest["kind"]], self._placed(manifest), manager=manager))

    def patch(self, kind: str, name: str, patch: Manifest | list[Manifest], subresource: str = "") -> Manifest:
        return self._runner.run(self._client.patch(_KINDS[kind], name, patch, self.namespace, subresource))

    def delete(self, manifest: Manifest, **options: object) -> None:
        self._runner.run(self._client.delete(_KINDS[manifest["kind"]], manifest, **options))

    def token_for(self, account: str, pod: str = "") -> str:
        """Returns a token for the service account.

        A token that is bound to `pod` names the pod's node, as a mounted token does.
        """
        bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
        request = {"metadata": {"namespace": self.namespace}, "spec": {"expirationSeconds": 30 * 86400, **bound}}
        answer = self._runner.run(self._client.create(resources.SERVICE_ACCOUNTS, request, account, "token"))
        return str(answer["status"]["token"])

    def set_fault(self, node: str, fault: str | None, app: str = "all") -> None:
        """Sets a simulated fault on the node's pods, or clears it if `fault` is None.

        The faults include `unready`, `unpullable`, `crashing` and `slow:SECONDS`; docs/reference/sandbox.md lists all.
        """
        self.patch("Node", node, {"metadata": {"annotations": {FAULT + app: fault}}})

    def inject_xid(self, node: str, xid: int, index: int = 0, cure: str = "reset") -> None:
        """Gives one of the node's simulated GPUs a fault that a `reset`, a `reboot` or `nothing` cures."""
        self.patch("Node", node, {"metadata": {"annotations": {XID: f"{xid}:{index}:{cure}"}}})

    def set_log(self, node: str, container: str, text: str | None) -> None:
        """Sets the log of every container of that name on the node."""
        self.patch("Node", node, {"metadata": {"annotations": {LOG + container: text}}})

    def set_offers(self, node: str, offers: str | None) -> None:
        """Sets what the node's simulated device plugin offers.

        Examples are `nvidia.com/gpu.shared=32`, and `nvidia.com/gpu=7/8` for one unhealthy GPU.
        """
        self.patch("Node", node, {"metadata": {"annotations": {OFFERS: offers}}})

    def _placed(self, manifest: Manifest) -> Manifest:
        if not _KINDS[manifest["kind"]].namespaced:
            return manifest
        return manifest | {"metadata": {"namespace": self.namespace} | manifest["metadata"]}
