"""Which ClusterPolicy is in force."""

from collections.abc import Iterable

from gpuop.model.names import Manifest


def active_policy(policies: Iterable[Manifest]) -> Manifest | None:
    """The oldest that is not being deleted. One that has yet to be created is the youngest."""
    return min(
        (policy for policy in policies if not policy["metadata"].get("deletionTimestamp")),
        key=lambda policy: (policy["metadata"].get("creationTimestamp") or "~", policy["metadata"]["name"]),
        default=None,
    )
