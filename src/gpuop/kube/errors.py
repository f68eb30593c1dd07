"""Our own errors, so that nothing above this package depends on the HTTP library."""

from collections.abc import Iterator
from contextlib import contextmanager


class BadKubeconfig(Exception):
    pass


class ApiError(Exception):
    def __init__(self, status: int, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_passing(self) -> bool:
        """An outage, throttling, or a race that a retry settles. A broken webhook gives a 500 too, which is none."""
        if "denied the request" in str(self):
            return False  # A webhook chooses its own status.
        if self.status == 500:
            return "etcdserver:" in str(self) and "too large" not in str(self)
        if self.status == 429:
            return "disruption budget" not in str(self)
        return self.status in (0, 408, 409, 502, 503, 504)


class Unreachable(ApiError):
    """No answer came. A write may or may not have happened."""

    def __init__(self, message: str) -> None:
        super().__init__(0, message)


@contextmanager
def tolerating(status: int) -> Iterator[None]:
    """An answer with that status ends the block quietly."""
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise
