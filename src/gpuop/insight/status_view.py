"""The operator's view, with what `gpuop status` adds to it: each node's GPUs, and who uses them."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import Any

from gpuop.controller.view import View
from gpuop.decide.gpu_stock import TAKER_FIELDS, Offer, gpus_taken, offers_of
from gpuop.insight.pod_table import count_pods, tabled_pods
from gpuop.insight.reading import unless_forbidden
from gpuop.kube.cache import Cache
from gpuop.kube.client import Client
from gpuop.kube.decoding import Decoder
from gpuop.kube.errors import ApiError
from gpuop.kube.resources import DAEMON_SETS, DEPLOYMENTS, NODES, PODS
from gpuop.model import names
from gpuop.model.helm_objects import OWN_DEPLOYMENT
from gpuop.model.names import Manifest
from gpuop.model.nodes import NODE_FIELDS, Node

MOST_WHOLE_PODS = 1000
_FEW_USERS, _MOST_USERS, _PODS_WORTH_A_NODE = 5000, 25_000, 4
_HOLDING_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class StatusView(View):
    def __init__(self, client: Client, namespace: str) -> None:
        super().__init__(client, namespace)
        self._client, self._namespace = client, namespace
        self.offers: dict[str, tuple[Offer, ...]] = {}
        self.in_use = Counter[tuple[str, str]]()
        self.presumed_pods = 0
        self.unseen: set[str] = set()
        """The kinds that the user may not list."""
        self._caches.remove(self.nodes)
        self.nodes = Cache(client, NODES, self._keeping_offers, self._on_node, decoder=Decoder(NODE_FIELDS))
        self.deployments = Cache(client, DEPLOYMENTS, dict, self._on_any, namespace=namespace, name=OWN_DEPLOYMENT)
        self.users = Cache(
            client,
            PODS,
            gpus_taken,
            self._on_user,
            labels=f"!{names.OPERAND}",
            fields=_HOLDING_A_NODE,
            decoder=Decoder(TAKER_FIELDS),
        )
        self._caches += (self.nodes, self.deployments)
        for cache in (self.nodes, self.deployments, self.users):
            cache.on_state = self.wake.set
        # All the operands' pods in one piece could fill the memory.
        for each in self._caches:
            each.from_memory = each is not self._pods

    async def glance(self) -> None:
        """Lists once, all but the users' pods."""
        daemonsets = self.ours[DAEMON_SETS.kind]

        async def operands() -> None:
            await self._load(daemonsets)
            if (await unless_forbidden(count_pods(self._client, self._namespace)) or 0) <= MOST_WHOLE_PODS:
                await self._load(self._pods)
            elif found := await unless_forbidden(tabled_pods(self._client, self._namespace, daemonsets.items)):
                self.presumed_pods = found.presumed
                for pod in found.pods:
                    self._pods.pretend(pod.name, pod)
            else:
                self.unseen.add(PODS.plural)

        await asyncio.gather(operands(), *(self._load(c) for c in self._caches if c not in (daemonsets, self._pods)))

    async def count_users(self, however_many: bool) -> None:
        """No selector picks the pods that ask for a GPU, so all are read. `users.synced` says whether they were."""
        others = (await unless_forbidden(count_pods(self._client, "")) or 0) - len(self._pods.items)
        self.users.from_memory = others <= max(_FEW_USERS, _MOST_USERS - _PODS_WORTH_A_NODE * len(self.nodes.items))
        if self.users.from_memory or however_many:
            await self._load(self.users)

    async def follow(self) -> None:
        await asyncio.gather(self.run(), self.users.run())

    async def settled(self) -> None:
        """Returns once `follow` has listed all that it may."""
        while not all(cache.synced.is_set() or self._is_refused(cache) for cache in self._caches):
            for error in self.errors():
                if error.status != 403:
                    raise error
            self.wake.clear()
            await self.wake.wait()

    def note_refusals(self) -> None:
        self.unseen = {self._kind(cache) for cache in (*self._caches, self.users) if self._is_refused(cache)}

    def errors(self) -> Iterable[ApiError]:
        """Why a watch does not run, so that what it shows may be old."""
        return (cache.error for cache in (*self._caches, self.users) if cache.error and not self._is_refused(cache))

    def _is_refused(self, cache: Cache[Any]) -> bool:
        return bool(cache.error and cache.error.status == 403 and not cache.synced.is_set())

    def _kind(self, cache: Cache[Any]) -> str:
        is_elsewhere = cache in (self.users, self._foreign_pods, self._strangers[-1])
        return cache.resource.plural + " of other namespaces" * is_elsewhere

    async def _load(self, cache: Cache[Any]) -> None:
        try:
            await cache.load()
        except ApiError as error:
            if error.status != 403:
                raise
            self.unseen.add(self._kind(cache))

    def _keeping_offers(self, manifest: Manifest) -> Node:
        node, offers = Node.from_manifest(manifest), offers_of(manifest)
        if self.offers.get(node.name) != offers:
            self.offers[node.name] = offers
            self.wake.set()
        return node

    def _on_user(self, _: str, *taken: dict[tuple[str, str], int] | None) -> None:
        before, after = taken
        if before or after:
            self.in_use.subtract(before or {})
            self.in_use.update(after or {})
            self.wake.set()
