"""Writes that the API server turns down, as problems for the status."""

from gpuop.kube.errors import ApiError
from gpuop.model.problems import Problem


def refusal(what: str, error: ApiError) -> Problem | None:
    """None for an error that passes by itself: an outage, throttling, or a race that a retry settles."""
    if error.status in (0, 409, 429, 503, 504):
        return None
    if error.status == 403 and "cannot" in str(error):
        cure = "Give the operator's ServiceAccount that permission back."
    else:
        cure = "Correct the setting that the message names, or the admission rule that refuses it."
    return Problem("WriteRefused", f"The API server refuses {what}: {str(error)[:500]}", cure)
