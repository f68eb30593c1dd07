"""Takes a cluster over from NVIDIA's operator with no driver pod restarted.

Each stage looks at the cluster afresh and lists only what is left to do, so a second run finishes an interrupted one.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial

from gpuop.base import names
from gpuop.commands.install import adopt_patches
from gpuop.commands.install.adopt_preflight import AdoptionPreflight, AdoptionStep, CannotAdopt
from gpuop.commands.install.crds import apply_crds
from gpuop.commands.install.helm_release import ReleaseName
from gpuop.commands.install.release_handover import ReleaseHandover, ValuesFiles
from gpuop.commands.install.waiting import holds_within
from gpuop.controller.kinds import POLICIES
from gpuop.inputs.helm_render import OWN_DEPLOYMENT
from gpuop.kube.client import Client, Object
from gpuop.kube.resources import DAEMON_SETS, DEPLOYMENTS, NODES, PODS, Resource
from gpuop.operands import driver, mps
from gpuop.reconcile.drift import absorbed_managers, is_observed
from gpuop.reconcile.nvidia_operator import NVIDIAS_HASH, is_nvidias, is_our_operator

_TIMEOUT_SECONDS = 300


def _check_nodes(snapshot: AdoptionPreflight, *, is_operator_running: bool) -> None:
    if reasons := list(adopt_patches.unfinished_business(snapshot.nodes.values(), is_operator_running)):
        raise CannotAdopt(*reasons[:10])


class Adoption:
    """Works out the steps that hand a cluster from NVIDIA's operator to gpuop."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        release: str,
        environment: Mapping[str, str],
        values: ValuesFiles = (),
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`values` stand in for those of the old release. `warn` is called before the first step is yielded."""
        self._client, self._release, self._values, self._warn = client, release, values, warn
        self._take_preflight = partial(AdoptionPreflight.take, client, namespace, environment)
        self.afterwards = ""
        """What is left for the user to do once the steps have been taken."""

    async def steps(self) -> AsyncIterator[AdoptionStep]:
        """Yields the remaining steps. The caller must run each before asking for the next, or run none at all."""
        snapshot = await self._take_preflight()
        has_begun = names.ADOPTING in snapshot.policy["metadata"].get("annotations", ())
        operator = await self._nvidias_operator(snapshot)
        is_unfinished = has_begun or operator or any(map(is_nvidias, snapshot.daemonsets))
        handover = ReleaseHandover(self._client, snapshot, ReleaseName(self._release, snapshot.namespace))
        if not (is_unfinished or self._values):
            self.afterwards = await handover.still_pending()
            return
        await handover.find_installer(operator, is_unfinished=bool(is_unfinished))
        await handover.check_values(self._values)
        if is_unfinished:
            _check_nodes(snapshot, is_operator_running=bool(operator))
        for warning in handover.warnings:
            self._warn(warning)
        self.afterwards = handover.afterwards()
        async for step in self._takeover(snapshot, operator, handover) if is_unfinished else self._redo(handover):
            yield step

    async def _redo(self, handover: ReleaseHandover) -> AsyncIterator[AdoptionStep]:
        """Yields the steps that give a finished takeover other values, or another release name."""
        async for step in handover.free_from_release():
            yield step
        for step in self._reclaim_pods(handover.snapshot, handover.after):
            yield step
        async for step in handover.prepare_install():
            yield step

    async def _takeover(
        self, snapshot: AdoptionPreflight, operator: Object | None, handover: ReleaseHandover
    ) -> AsyncIterator[AdoptionStep]:
        if names.ADOPTING not in snapshot.policy["metadata"].get("annotations", ()):
            yield AdoptionStep(
                "mark the ClusterPolicy, so that gpuop's operator stands still", partial(self._mark, snapshot, "true")
            )
        async for step in handover.free_from_release():
            yield step
        if operator:
            yield AdoptionStep(
                "stop NVIDIA's operator: delete Deployment gpu-operator", partial(self._stop, snapshot, operator)
            )
            # NVIDIA's operator may have begun to change a node since the first check.
            _check_nodes(await self._take_preflight(), is_operator_running=False)
        yield AdoptionStep("replace the CRDs with gpuop's, which keep every field", partial(apply_crds, self._client))
        for stage in (
            partial(self._claim_pods, after=handover.after),
            partial(self._reclaim_pods, after=handover.after),
            self._orphan_pods,
            self._own_pods,
            self._mark_mps_template,
            self._claim_mps_pods,
            self._hand_over_operands,
        ):
            for step in stage(await self._take_preflight()):
                yield step
        # The values may omit the driver's version, so they are written only once gpuop's DaemonSets have recorded it.
        async for step in handover.prepare_install():
            yield step
        yield AdoptionStep("let gpuop's operator go ahead", partial(self._mark, snapshot, None))

    async def _nvidias_operator(self, snapshot: AdoptionPreflight) -> Object | None:
        found = await self._client.get(DEPLOYMENTS, OWN_DEPLOYMENT, snapshot.namespace)
        return found if found and not is_our_operator(found) else None

    async def _mark(self, snapshot: AdoptionPreflight, value: str | None) -> None:
        await self._patch(POLICIES, snapshot.policy, {"annotations": {names.ADOPTING: value}})

    async def _patch(self, kind: Resource, manifest: Object, metadata: Object) -> None:
        name, namespace = manifest["metadata"]["name"], manifest["metadata"].get("namespace", "")
        await self._client.patch(kind, name, {"metadata": metadata}, namespace)

    async def _stop(self, snapshot: AdoptionPreflight, operator: Object) -> None:
        # Foreground deletion keeps the Deployment until its pods have gone, so that a second run still finds it.
        await self._client.delete(DEPLOYMENTS, operator, propagationPolicy="Foreground")
        await self._until_gone(DEPLOYMENTS, operator)

    async def _until_gone(self, kind: Resource, manifest: Object) -> None:
        metadata = manifest["metadata"]

        async def is_gone() -> bool:
            return await self._client.get(kind, metadata["name"], metadata["namespace"]) is None

        if not await holds_within(_TIMEOUT_SECONDS, is_gone):
            raise CannotAdopt(f"{kind.kind} {metadata['name']} has not gone; see to that, and run this again")

    def _claim_pods(self, snapshot: AdoptionPreflight, after: AdoptionPreflight) -> Iterator[AdoptionStep]:
        """Yields the steps that put each of NVIDIA's driver pods, and its node, in one of gpuop's pools.

        The node is labelled first, because a DaemonSet deletes its pods on nodes that it does not select.
        """
        for pod in snapshot.driver_pods:
            name, node = pod["metadata"]["name"], pod["spec"].get("nodeName", "")
            if not snapshot.nvidias_owner_of(pod) or names.POOL in pod["metadata"]["labels"]:
                continue
            ours = snapshot.our_daemonset_on(node)
            if ours is None:
                yield AdoptionStep(
                    f"leave pod {name} running without a DaemonSet: gpuop has no driver for {node}", _nothing
                )
                continue
            matching = snapshot.daemonset_matching(pod, after)
            pool = ours["metadata"]["labels"][names.POOL]
            remark = "" if matching else "; its driver is not the policy's, so an upgrade will follow"
            yield AdoptionStep(
                f"put {node} and its running pod {name} in the pool {pool}{remark}",
                partial(self._claim, pod, adopt_patches.pod_patch(matching or ours, bool(matching))),
            )

    def _reclaim_pods(self, snapshot: AdoptionPreflight, after: AdoptionPreflight) -> Iterator[AdoptionStep]:
        """Calls off the upgrade of each pod that an earlier run found outdated, and that these values describe."""
        for pod in snapshot.driver_pods:
            if not snapshot.nvidias_owner_of(pod) and (matching := snapshot.daemonset_matching(pod, after)):
                yield AdoptionStep(
                    f"record that pod {pod['metadata']['name']} runs the driver of these values",
                    partial(self._patch, PODS, pod, adopt_patches.pod_patch(matching, up_to_date=True)),
                )

    async def _claim(self, pod: Object, metadata: Object) -> None:
        pool = {names.DRIVER_POOL: metadata["labels"][names.POOL]}
        await self._client.patch(NODES, pod["spec"]["nodeName"], {"metadata": {"labels": pool}})
        await self._patch(PODS, pod, metadata)

    def _orphan_pods(self, snapshot: AdoptionPreflight) -> Iterator[AdoptionStep]:
        async def orphan(daemonset: Object) -> None:
            await self._client.delete(DAEMON_SETS, daemonset, propagationPolicy="Orphan")
            await self._until_gone(DAEMON_SETS, daemonset)

        for each in snapshot.daemonsets:
            if is_nvidias(each) and _is_a_driver(each):
                yield AdoptionStep(
                    f"delete DaemonSet {each['metadata']['name']} and keep its pods", partial(orphan, each)
                )

    def _own_pods(self, snapshot: AdoptionPreflight) -> Iterator[AdoptionStep]:
        for pod in snapshot.driver_pods:
            labels = pod["metadata"]["labels"]
            if names.POOL in labels and labels.get("app") != driver.APP:
                relabel = partial(self._patch, PODS, pod, {"labels": {"app": driver.APP}})
                yield AdoptionStep(f"label pod {pod['metadata']['name']} app={driver.APP}", relabel)
        # Create the driver DaemonSets now, so that they record the running version before a policy can omit it.
        present = {each["metadata"]["name"] for each in snapshot.daemonsets}
        for key, wanted in snapshot.desired.objects.items():
            is_missing = key.kind == "DaemonSet" and key.name not in present and key not in snapshot.desired.withheld
            if is_missing and _is_a_driver(wanted):
                yield AdoptionStep(
                    f"create {key}, which adopts those pods", partial(self._client.apply, DAEMON_SETS, wanted)
                )

    def _mark_mps_template(self, snapshot: AdoptionPreflight) -> Iterator[AdoptionStep]:
        """Until gpuop's operator has rewritten NVIDIA's DaemonSet, that may start pods, which the operator must see."""

        async def mark(name: str) -> None:
            await self._client.patch(DAEMON_SETS, name, adopt_patches.OUTDATED_MPS_TEMPLATE, snapshot.namespace)

            async def is_in_force() -> bool:
                live = await self._client.get(DAEMON_SETS, name, snapshot.namespace)
                return live is None or is_observed(live)

            if not await holds_within(_TIMEOUT_SECONDS, is_in_force):
                raise CannotAdopt(f"DaemonSet {name} is not being synced; see to that, and run this again")

        for each in snapshot.daemonsets:
            if is_nvidias(each) and (name := each["metadata"]["name"]) == mps.NAME:
                yield AdoptionStep(f"have DaemonSet {name} mark its new pods as outdated", partial(mark, name))

    def _claim_mps_pods(self, snapshot: AdoptionPreflight) -> Iterator[AdoptionStep]:
        """Marks NVIDIA's MPS daemons as outdated pods of ours, so that each is replaced once its node is idle."""

        async def claim(pod: Object) -> None:
            await self._client.patch(
                NODES, pod["spec"]["nodeName"], {"metadata": {"labels": {names.MPS_DAEMON: "true"}}}
            )
            await self._patch(PODS, pod, adopt_patches.OUTDATED_MPS_POD)

        for pod in snapshot.mps_pods:
            if names.OPERAND not in pod["metadata"]["labels"] and pod["spec"].get("nodeName"):
                text = f"keep pod {pod['metadata']['name']} running until {pod['spec']['nodeName']} is idle"
                yield AdoptionStep(text, partial(claim, pod))

    def _hand_over_operands(self, snapshot: AdoptionPreflight) -> Iterator[AdoptionStep]:
        """Makes gpuop the field manager of NVIDIA's other DaemonSets, so its first apply replaces their templates."""

        async def hand_over(name: str) -> None:
            if live := await self._client.get(DAEMON_SETS, name, snapshot.namespace):
                labels, annotations = {names.OPERAND: "adopted"}, {NVIDIAS_HASH: None}
                metadata = {"managedFields": absorbed_managers(live), "labels": labels, "annotations": annotations}
                await self._patch(DAEMON_SETS, live, metadata)

        for each in snapshot.daemonsets:
            if is_nvidias(each) and not _is_a_driver(each):
                name = each["metadata"]["name"]
                yield AdoptionStep(
                    f"hand DaemonSet {name} to gpuop's operator, which will replace its pods", partial(hand_over, name)
                )


def _is_a_driver(daemonset: Object) -> bool:
    return bool(driver.COMPONENT.items() <= daemonset["spec"]["template"]["metadata"].get("labels", {}).items())


async def _nothing() -> None:
    pass
