"""Work beside the NRI calls: blocking calls on threads, and waits that an event cuts short."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


class Workers:
    """A thread for each call. Unlike an executor's, a stuck one does not keep us from exiting."""

    def __init__(self, limit: int) -> None:
        self._free = asyncio.Semaphore(limit)

    async def run(self, work: Callable[[], _Result]) -> _Result:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[_Result] = loop.create_future()

        def finish(results: list[_Result], error: Exception | None) -> None:
            self._free.release()  # only now, so that calls we gave up on still count
            if done.cancelled():
                return
            if error:
                done.set_exception(error)
            else:
                done.set_result(results[0])

        def call() -> None:
            results, failure = [], None
            try:
                results.append(work())
            except Exception as error:
                failure = error
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(finish, results, failure)

        await self._free.acquire()
        threading.Thread(target=call, daemon=True).start()
        return await done


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Clear the event and say whether it came in time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    happened = event.is_set()
    event.clear()
    return happened
