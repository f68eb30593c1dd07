"""Forecasts which pods the drains would evict, and which would block or delay them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from gpuop.api.driver import UpgradePolicy
from gpuop.base.immutable import immutable, replace
from gpuop.base.label_selectors import selects
from gpuop.base.names import Manifest
from gpuop.commands.plan.diff.plan import Eviction, Obstacle
from gpuop.maintenance.drain import budget_refusal, budgets_over, refusal_of, to_evict
from gpuop.observed.pdb import PodDisruptionBudget
from gpuop.observed.workload_pod import WorkloadPod, workload_of


@immutable()
class AffectedPod:
    """A user's pod on a node to drain, with the workload that it belongs to and the state that budgets go by."""

    workload_pod: WorkloadPod
    workload: str
    is_running: bool = True
    is_ready: bool = True

    @classmethod
    def of(cls, workload_pod: WorkloadPod, pod: Manifest) -> Self:
        return cls(workload_pod, workload_of(pod), not workload_pod.is_pending, workload_pod.is_ready)


class DrainForecast:
    """Collects the evictions and obstacles of the drains.

    Add the nodes in the order in which they are drained. `evictions` assumes that every obstacle has gone: while one
    pod blocks a drain, nobody on its node is evicted.
    """

    def __init__(self, budgets: Iterable[PodDisruptionBudget]) -> None:
        self.evictions: list[Eviction] = []
        self.obstacles: list[Obstacle] = []
        self._spent = Counter[PodDisruptionBudget]()
        self._budgets: Mapping[str, list[PodDisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            self._budgets[budget.namespace].append(budget)

    def add(self, node: str, affected_pods: Sequence[AffectedPod], policy: UpgradePolicy) -> None:
        wait, staying = policy.wait_for_completion, list[AffectedPod]()
        for each in affected_pods:
            is_awaited = bool(wait.pod_selector) and selects(wait.pod_selector, each.workload_pod.labels)
            if is_awaited:
                limit = f"for up to {wait.timeout_seconds} s" if wait.timeout_seconds else "with no time limit"
                reason = f"is awaited by waitForCompletion, {limit}"
                self.obstacles.append(Obstacle("delays", reason, str(each.workload_pod), node))
            if not is_awaited or wait.timeout_seconds:
                staying.append(each)
        leaving = self._leaving(staying, policy, draining=False)
        if policy.drain.enable and any(why or self._budget_refusal(each) for each, why in leaving):
            leaving = self._leaving(staying, policy, draining=True)
        for each, refusal in leaving:
            if not refusal:
                self.evictions.append(Eviction(str(each.workload_pod), node, each.workload))
            if why := refusal or self._budget_refusal(each):
                self.obstacles.append(Obstacle("blocks", why, str(each.workload_pod), node))
            elif budget := self._spend(each):
                reason = f"waits for replacements, since {budget} allows {budget.allowed} to go at a time"
                self.obstacles.append(Obstacle("delays", reason, str(each.workload_pod), node))

    def _leaving(
        self, affected_pods: Sequence[AffectedPod], policy: UpgradePolicy, draining: bool
    ) -> list[tuple[AffectedPod, str]]:
        """Returns the pods that must leave, each with why the policy forbids evicting it, if it does."""
        return [
            (each, refusal_of(each.workload_pod, policy, draining))
            for each in affected_pods
            if to_evict([each.workload_pod], policy, draining)[0] and not each.workload_pod.is_ending
        ]

    def _under_budgets(self, affected: AffectedPod) -> tuple[WorkloadPod, Sequence[PodDisruptionBudget]]:
        pod = replace(affected.workload_pod, is_pending=not affected.is_running, is_ready=affected.is_ready)
        return pod, self._budgets.get(pod.namespace, ())

    def _budget_refusal(self, affected: AffectedPod) -> str:
        return budget_refusal(*self._under_budgets(affected))

    def _spend(self, affected: AffectedPod) -> PodDisruptionBudget | None:
        """Counts the eviction against the pod's budgets. Returns the budget that it exceeds, if any."""
        budgets = budgets_over(*self._under_budgets(affected))
        self._spent.update(budgets)
        return next((each for each in budgets if self._spent[each] > each.allowed), None)
