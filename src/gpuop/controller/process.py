"""The operator as a process: its endpoints, its Lease and its signals."""

import asyncio
import ctypes
import gc
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from gpuop.base import names
from gpuop.controller.cluster_cache import ClusterCache
from gpuop.controller.endpoints import CannotListen, serve
from gpuop.controller.kinds import POLICIES
from gpuop.controller.metrics import Metrics
from gpuop.controller.operator import operate
from gpuop.controller.settings import OperatorSettings
from gpuop.kube.backoff import backoff
from gpuop.kube.client import Client
from gpuop.kube.errors import ApiError, Unreachable
from gpuop.kube.lease import LeadershipLost, Lease
from gpuop.kube.racing import first_result
from gpuop.kube.resources import NAMESPACES
from gpuop.logs import log
from gpuop.observed.node import Node
from gpuop.observed.shared_mapping import shared

_COLLECT_SECONDS = 120
_SERVER_START_SECONDS = 30
"""An API server that has just started answers 403 until it has loaded the roles, so it is given this long."""


class CannotStart(Exception):
    """The cluster lacks something that the operator needs in order to start."""

    pass


async def run(settings: OperatorSettings) -> int:
    """Runs the operator until a signal or a fatal error. Returns the exit status."""
    stop = asyncio.Event()
    for each in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(each, stop.set)

    def connect() -> Client:
        # After a wait the operator decides again, instead of sending a write that may be out of date by then.
        return Client(names.FIELD_MANAGER, settings.kubeconfig, settings.context, retries_throttled=False)

    # The Lease has its own connection, so that no backlog of writes can delay a renewal.
    async with connect() as client, connect() as lease_client:
        lease = Lease(lease_client, settings.namespace, names.LEASE)
        try:
            await first_result(stop.wait(), _collect_garbage(), _serve(client, lease, settings))
        except (ApiError, CannotListen, CannotStart, LeadershipLost) as error:
            log.error(str(error))
            return 1
        await lease.release()
    log.info("stopped")
    return 0


async def _serve(client: Client, lease: Lease, settings: OperatorSettings) -> None:
    metrics = Metrics()
    cluster = ClusterCache(client, settings.namespace, read_node=partial(Node.from_manifest, keep=shared))
    _register_leak_metrics(metrics.registry)
    standing_by = False

    def readiness() -> tuple[HTTPStatus, bytes]:
        # A replica that waits for the Lease is ready, or a rolling update could never end.
        if standing_by or cluster.is_synced:
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.SERVICE_UNAVAILABLE, b"caches have not synced\n"

    if settings.health_address:
        routes = {"/healthz": lambda: (HTTPStatus.OK, b"ok\n"), "/readyz": readiness}
        await serve("health", settings.health_address, routes)
    if settings.metrics_address:
        routes = {"/metrics": lambda: (HTTPStatus.OK, generate_latest(metrics.registry))}
        await serve("metrics", settings.metrics_address, routes)
    await _retry_in_outage(lambda: _check_cluster(client, settings.namespace), settings)
    if not settings.leader_elect:
        await _retry_in_outage(lease.until_free, settings)
        await first_result(lease.until_taken(), operate(client, cluster, settings, metrics))
        return
    standing_by, client.may_write = True, lease.is_held
    await lease.acquire()
    standing_by = False
    await first_result(lease.keep(), operate(client, cluster, settings, metrics))


async def _collect_garbage() -> None:
    """Collects on a timer. Python's own trigger counts objects, so dead connections' large buffers would pile up."""
    while True:
        await asyncio.sleep(_COLLECT_SECONDS)
        gc.collect()
        # glibc keeps the pages that are free in the middle of its heap; other C libraries lack the call.
        if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            malloc_trim(ctypes.c_size_t(0))


def _register_leak_metrics(registry: CollectorRegistry) -> None:
    for name, meaning, count in (
        ("tasks", "Tasks in the event loop.", lambda: len(asyncio.all_tasks())),
        ("heap_blocks", "Blocks that Python has allocated.", sys.getallocatedblocks),
    ):
        Gauge(name, meaning, namespace="gpu_operator", registry=registry).set_function(count)


async def _retry_in_outage(step: Callable[[], Awaitable[None]], settings: OperatorSettings) -> None:
    """Retries `step` during an outage instead of exiting, since the kubelet's restart delay grows to five minutes."""
    failures, starting_until = 0, 0.0
    while True:
        try:
            return await step()
        except ApiError as error:
            if error.is_passing and (settings.leader_elect or not isinstance(error, Unreachable)):
                starting_until = time.monotonic() + _SERVER_START_SECONDS
            elif not (error.is_missing_permission and time.monotonic() < starting_until):
                raise
            failures += 1
            log.warning("waiting for the API server", error=str(error))
            await asyncio.sleep(max(error.retry_after, backoff(failures, ceiling=10.0)))


async def _check_cluster(client: Client, namespace: str) -> None:
    try:
        await client.list_all(POLICIES)
    except ApiError as error:
        if error.status != 404:
            raise
        raise CannotStart("the ClusterPolicy CRD is missing; run: gpuop crds | kubectl apply -f -") from None
    if not await client.list_all(NAMESPACES, fieldSelector=f"metadata.name={namespace}"):
        raise CannotStart(f"namespace {namespace} does not exist; run: kubectl create namespace {namespace}")
