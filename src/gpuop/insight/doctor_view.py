"""The operator's view for the doctor, which in a large cluster reads only the pods that matter whole."""

import asyncio

from gpuop.controller.view import View
from gpuop.insight.inquiry import MOST_UPGRADES
from gpuop.insight.pod_table import count_pods, tabled_pods
from gpuop.insight.reading import unless_forbidden
from gpuop.insight.status_view import MOST_WHOLE_PODS
from gpuop.kube.client import Client
from gpuop.kube.resources import DAEMON_SETS, PODS
from gpuop.model import names
from gpuop.model.pods import Pod


class DoctorView(View):
    def __init__(self, client: Client, namespace: str, node: str = "") -> None:
        """`node` is the one that the user asks about."""
        super().__init__(client, namespace)
        self._client, self._namespace, self._node = client, namespace, node

    async def load(self) -> list[str]:
        if (await unless_forbidden(count_pods(self._client, self._namespace)) or 0) <= MOST_WHOLE_PODS:
            return await super().load()
        self._caches.remove(self._pods)
        unseen = await super().load()
        for pod in (await tabled_pods(self._client, self._namespace, self.ours[DAEMON_SETS.kind].items)).pods:
            self._pods.pretend(pod.name, pod)
        # An upgrade goes by the times of pods that work, which their rows lack.
        upgrading = [name for name, node in self.nodes.items.items() if names.UPGRADE in node.annotations]
        await asyncio.gather(*map(self._read_whole, [self._node] if self._node else sorted(upgrading)[:MOST_UPGRADES]))
        return unseen

    async def _read_whole(self, node: str) -> None:
        # Version 0 is answered from the server's index by node.
        selectors = {"labelSelector": names.OPERAND, "fieldSelector": f"spec.nodeName={node}", "resourceVersion": "0"}
        for manifest in await self._client.list_all(PODS, self._namespace, **selectors):
            self._pods.pretend(manifest["metadata"]["name"], Pod.from_manifest(manifest))
