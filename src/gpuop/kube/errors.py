"""Our own errors, so that nothing above this package depends on the HTTP library."""


class BadKubeconfig(Exception):
    pass


class ApiError(Exception):
    def __init__(self, status: int, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class Unreachable(ApiError):
    """No answer came. A write may or may not have happened."""

    def __init__(self, message: str) -> None:
        super().__init__(0, message)
