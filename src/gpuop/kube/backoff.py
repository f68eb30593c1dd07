import random


def backoff(failures: int, ceiling: float = 30.0) -> float:
    """Seconds to wait after so many failures in a row, jittered so that clients do not return together."""
    return min(ceiling, 0.1 * 2.0 ** min(failures, 20)) * random.uniform(0.5, 1.0)
