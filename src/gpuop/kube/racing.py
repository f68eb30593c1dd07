"""Runs coroutines side by side until the first of them ends."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def first_result(*work: Coroutine[Any, Any, T]) -> T:
    """Returns or raises what the first to end does, once the others have been cancelled.

    If several end at once, an error goes before a result.
    """
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    results = [task.result() for task in done]
    return results[0]
