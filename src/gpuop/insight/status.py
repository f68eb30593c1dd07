"""Reads a cluster for `gpuop status`, once or for as long as someone looks."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from gpuop.controller.picture import Picture
from gpuop.controller.view import POLICIES
from gpuop.decide.policies import active_policy
from gpuop.insight.reading import namespace_of, unless_forbidden
from gpuop.insight.status_report import status_report
from gpuop.insight.status_view import StatusView
from gpuop.kube.client import Client
from gpuop.model.helm_objects import OWN_DEPLOYMENT
from gpuop.model.inputs import own_pod
from gpuop.model.names import Manifest

_SECONDS_TO_READ = 3.0
"""No selector picks the pods that ask for a GPU, so all are read, and a large cluster may have too many for that."""
_LEAST_SECONDS_FOR_USERS = 0.3
_SMALL_CLUSTER = 100
_SECONDS_BETWEEN_REPORTS = 1.0
_STILL_COUNTING = "The GPUs in use are still being counted."


async def read_status(client: Client, namespace: str, environment: Mapping[str, str], all_pods: bool) -> Manifest:
    deadline, look = time.monotonic() + _SECONDS_TO_READ, await _Look.at(client, namespace, environment)
    await look.view.glance()
    look.refresh()
    is_hurried = not all_pods and len(look.view.nodes.items) > _SMALL_CLUSTER
    await look.view.count_users(max(_LEAST_SECONDS_FOR_USERS, deadline - time.monotonic()) if is_hurried else None)
    return look.report("There are too many pods to count the GPUs in use in time. For that, add --all-pods.")


async def follow_status(
    client: Client, namespace: str, environment: Mapping[str, str], show: Callable[[Manifest], None]
) -> NoReturn:
    # On a large cluster the watches take long to start.
    look = await _Look.at(client, namespace, environment)
    await look.view.glance()
    show(look.report(_STILL_COUNTING))
    look = await _Look.at(client, namespace, environment)
    view, watches = look.view, asyncio.create_task(look.view.follow())
    watches.add_done_callback(lambda _: view.wake.set())
    try:
        await view.settled()
        while True:
            if watches.done():
                watches.result()
            view.wake.clear()
            view.note_refusals()
            show(look.report(_STILL_COUNTING))
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)
            await view.wake.wait()
    finally:
        watches.cancel()


class _Look:
    def __init__(self, client: Client, namespace: str, environment: Mapping[str, str]) -> None:
        self.view, self._namespace, self._fallback = StatusView(client, namespace), namespace, environment
        self._environment = dict(environment)
        self._picture = Picture(self.view, namespace, self._environment)

    @classmethod
    async def at(cls, client: Client, namespace: str, environment: Mapping[str, str]) -> "_Look":
        policy = active_policy(await unless_forbidden(client.list_served(POLICIES)) or ())
        return cls(client, namespace_of(policy, namespace), environment)

    def refresh(self) -> None:
        deployment = self.view.deployments.items.get(OWN_DEPLOYMENT)
        pod = own_pod(deployment) if deployment else None
        if (environment := dict(pod.environment if pod else self._fallback)) != self._environment:
            self._environment, self._picture = environment, Picture(self.view, self._namespace, environment)
        self._picture.refresh(self.view.take_changes())

    def report(self, if_uncounted: str) -> Manifest:
        self.refresh()
        return status_report(self.view, self._picture, self._namespace, if_uncounted)
