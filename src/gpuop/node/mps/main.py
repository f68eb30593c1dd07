import asyncio
import fcntl
import sys

from gpuop.decide.offers import plan_offers
from gpuop.logs import log
from gpuop.model.gpu_config import MPS
from gpuop.model.values import byte_count
from gpuop.node.alarm import Alarm
from gpuop.node.files import local
from gpuop.node.gpus import read_gpus, unreadable_gpus
from gpuop.node.mps.announcer import Announcer
from gpuop.node.mps.daemon import Daemon
from gpuop.node.mps.protocol import ROOT, Share, Shares
from gpuop.node.mps.shm import mount_shm
from gpuop.node.program import EXPECTED, Failure, Notices, messages_of, on_hangup, run_program
from gpuop.node.settings import Setting, Settings, SettingsWithFile

_RETRY_SECONDS = 5


class DaemonSettings(SettingsWithFile):
    """Runs MPS for the GPUs that the config shares that way. `mount-shm` as the first word mounts its memory."""

    config_file = Setting("")
    mig_strategy = Setting("none", field="flags.migStrategy")


class MountSettings(Settings):
    """Mounts the MPS shared memory, or resizes it. The default size is half of the node's memory."""

    size = Setting(0, byte_count, env="MPS_SHM_SIZE")


def main() -> None:
    if sys.argv[1:2] == ["mount-shm"]:
        del sys.argv[1]
        run_program(_mount)
    run_program(_run)


async def _mount() -> None:
    mount_shm(MountSettings().size)


async def _run() -> None:
    settings, alarm, stale = DaemonSettings(), Alarm(), asyncio.Event()

    def reload() -> None:
        stale.set()
        alarm.ring()

    on_hangup(reload)
    local(ROOT).mkdir(parents=True, exist_ok=True)
    with local(f"{ROOT}/.daemon.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"another mps-control-daemon is using {ROOT}; run one a node") from None
        announcer = Announcer()
        daemon, server = Daemon(announcer), await announcer.listen()
        try:
            await daemon.take_over()
            daemon.wanted = await _wanted(settings.with_file())
            await _keep(daemon, settings, alarm, stale)
        finally:
            await daemon.stop()
            server.close()


async def _keep(daemon: Daemon, settings: DaemonSettings, alarm: Alarm, stale: asyncio.Event) -> None:
    failures = Notices(log.error)
    while True:
        try:
            if stale.is_set():
                stale.clear()
                await _reload(daemon, settings, stale)
            pause = await daemon.step()
            failures.now()
        except EXPECTED as error:
            failures.now(*messages_of(error))
            pause = _RETRY_SECONDS
        await alarm.wait(min(pause, _RETRY_SECONDS) if stale.is_set() else pause)


async def _reload(daemon: Daemon, settings: DaemonSettings, stale: asyncio.Event) -> None:
    try:
        daemon.wanted = await _wanted(settings.with_file(), daemon.wanted)
        log.info("read the config again")
    except EXPECTED as error:
        log.error("keeping the last good config", errors=messages_of(error))
        if isinstance(error, Failure):
            stale.set()


async def _wanted(settings: DaemonSettings, before: Shares | None = None) -> Shares:
    sharing, shares, warnings = settings.config.sharing, Shares(), settings.warnings
    if sharing.strategy == MPS:
        survey = await read_gpus()
        offers = plan_offers(survey.gpus, settings.mig_strategy, sharing)
        warnings += offers.warnings + unreadable_gpus(survey)
        present = {gpu.uuid for gpu in survey.gpus}
        for name, devices in offers.by_resource.items():
            if devices[0].rule:
                # Losing a GPU is no reason to restart MPS under the clients of the rest.
                lost = before[name].gpus - present if before and name in before else frozenset()
                shares[name] = Share(devices[0].replicas, lost | {device.uuid for device in devices})
    for warning in warnings:
        log.warning(warning)
    return shares
