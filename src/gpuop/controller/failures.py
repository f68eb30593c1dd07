"""Writes that the API server turns down, as problems for the status."""

from gpuop.kube.errors import ApiError
from gpuop.model.problems import Problem


def is_final(error: ApiError) -> bool:
    """Whether the object itself is at fault. An admission rule or a stranger's object may go with no event for us."""
    return error.status == 422 and not any(words in str(error) for words in ("denied", "immutable"))


def refusal(what: str, error: ApiError) -> Problem | None:
    """None for an error that passes by itself: an outage, throttling, or a race that a retry settles."""
    if error.status in (0, 409, 429, 503, 504):
        return None
    if error.status == 403 and "cannot" in str(error):
        cure = "Give the operator's ServiceAccount that permission back."
    else:
        cure = "Correct the setting that the message names, or the admission rule that refuses it."
    return Problem("WriteRefused", f"The API server refuses {what}: {str(error)[:500]}", cure)
