"""Brings the node's control daemons and compute modes to what the config asks, and keeps them there."""

import asyncio
import math
from collections.abc import Sequence

from gpuop.logs import log
from gpuop.model.gpus import Gpu
from gpuop.node.files import local
from gpuop.node.gpus import read_gpus, set_exclusive
from gpuop.node.mps.announcer import Announcer
from gpuop.node.mps.control import Control
from gpuop.node.mps.protocol import ROOT, Share, Shares, read_claims, started_resources, write_claims
from gpuop.node.program import Failure, Notices

_PROBE_SECONDS = 2.0
"""Both the pause between probes and a probe's timeout: a dead or frozen control daemon shows within two of these."""
_WAITING_SECONDS = 1.0


class Daemon:
    def __init__(self, announcer: Announcer) -> None:
        self.wanted: Shares = {}
        self._announcer = announcer
        self._ready_mark = local(f"{ROOT}/.ready")
        self._claims = read_claims()
        self._serving: set[str] = set()
        """Claimed resources whose control daemon has its limits and answers."""
        self._controls: dict[str, Control] = {}
        self._notices = Notices()

    def _control(self, resource: str) -> Control:
        return self._controls.setdefault(resource, Control(resource))

    async def take_over(self) -> None:
        """Nothing that a killed predecessor left is true until it has been checked."""
        self._ready_mark.unlink(missing_ok=True)
        if unclaimed := [each for each in started_resources() if each not in self._claims]:
            held = {gpu.uuid for gpu in (await read_gpus()).gpus if gpu.exclusive} - self._claimed_gpus()
            self._claims |= dict.fromkeys(unclaimed, Share(0, frozenset(held)))
            write_claims(self._claims)
        for resource in self._claims:
            self._control(resource).started_mark.unlink(missing_ok=True)

    async def step(self) -> float:
        """The seconds until the next."""
        await asyncio.gather(*map(self._probe, sorted(self._serving)))
        await self._announce()
        waits = [
            await self._retire(name) for name, share in list(self._claims.items()) if share != self.wanted.get(name)
        ]
        waits += [await self._serve(name, share) for name, share in self.wanted.items() if name not in self._serving]
        await self._announce()
        for resource in self._claims:
            self._control(resource).relay_log()
        self._notices.now(*filter(None, waits))
        return _WAITING_SECONDS if any(waits) else _PROBE_SECONDS if self._claims else math.inf

    async def stop(self) -> None:
        self._ready_mark.unlink(missing_ok=True)
        await self._announcer.confirm({})
        refusals = [await self._release(resource) for resource in list(self._claims)]
        if any(refusals):
            raise Failure("; ".join(filter(None, refusals)))

    async def _probe(self, resource: str) -> None:
        if not await self._control(resource).answers(_PROBE_SECONDS):
            log.warning("the control daemon does not answer; starting it again", resource=resource)
            self._serving.remove(resource)
            self._control(resource).started_mark.unlink(missing_ok=True)

    async def _announce(self) -> None:
        confirmed = {name: self._claims[name] for name in self._serving if self._claims[name] == self.wanted.get(name)}
        if confirmed != self.wanted or confirmed != self._claims:
            self._ready_mark.unlink(missing_ok=True)
        elif not self._ready_mark.exists():
            self._ready_mark.touch()
        await self._announcer.confirm(confirmed)

    async def _retire(self, resource: str) -> str:
        """This and the next two return what they wait for, if anything."""
        control = self._control(resource)
        try:
            if clients := await control.clients():
                return f"{resource} is withdrawn, and MPS changes once these processes have ended: {' '.join(clients)}"
        except Failure:
            # One that is only slow may still have clients, and the driver knows.
            if self._in_use(self._claims[resource], (await read_gpus()).gpus):
                return f"{resource} is withdrawn, and MPS changes once its GPUs are idle"
        return await self._release(resource)

    async def _release(self, resource: str) -> str:
        self._serving.discard(resource)
        await self._control(resource).stop()
        if refusals := await set_exclusive(False, self._claims[resource].gpus):
            # A lost GPU refuses too, but will come back in default mode.
            stuck = [gpu.uuid for gpu in (await read_gpus()).gpus if gpu.exclusive and gpu.uuid in refusals]
            if stuck:
                return f"{stuck[0]} will not leave exclusive mode: {refusals[stuck[0]]}"
        del self._claims[resource]
        write_claims(self._claims)
        log.info("stopped MPS", resource=resource)
        return ""

    async def _serve(self, resource: str, share: Share) -> str:
        is_new = self._claims.get(resource) != share
        if is_new and (resource in self._claims or share.gpus & self._claimed_gpus()):
            return f"{resource} starts once the earlier MPS setup has ended"
        gpus = (await read_gpus()).gpus
        if is_new and (busy := self._in_use(share, gpus)):
            # Exclusive mode would fail a running job's next process.
            return f"{resource} starts once the jobs on GPU {', '.join(busy)} have ended"
        self._claims[resource] = share
        write_claims(self._claims)
        if refusals := await set_exclusive(True, [gpu.uuid for gpu in gpus if gpu.uuid in share.gpus]):
            return "; ".join(f"{uuid} refuses exclusive mode: {why}" for uuid, why in refusals.items())
        try:
            await self._control(resource).start(share, gpus)
        except Failure as error:
            return f"{resource} does not start: {error}"
        self._serving.add(resource)
        log.info("started MPS", resource=resource, replicas=share.replicas, gpus=len(share.gpus))
        await self._announce()
        return ""

    def _claimed_gpus(self) -> set[str]:
        return {uuid for share in self._claims.values() for uuid in share.gpus}

    @staticmethod
    def _in_use(share: Share, gpus: Sequence[Gpu]) -> list[str]:
        return [str(gpu.index) for gpu in gpus if gpu.uuid in share.gpus and gpu.processes]
