"""Work beside the NRI calls: blocking calls on threads, long ones in slices, and lasting jobs."""

import asyncio
import contextlib
import errno
import logging
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from nodeplugin.errors import OperationError

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
Job = Callable[[], Awaitable[object]]
SLICE_SECONDS = 0.001
FIRST_RETRY_SECONDS = 0.1
LAST_RETRY_SECONDS = 10.0
RECOVERED_SECONDS = 5.0  # without another error


class MustStopError(OperationError):
    """This daemon is no longer the node's only one. No other error ends the daemon."""


class Workers:
    """Runs each blocking call on a thread of its own.

    Unlike an executor's threads, a stuck one does not keep the daemon from exiting.
    """

    def __init__(self, limit: int, patience: float | None = None) -> None:
        self._free, self._patience = asyncio.Semaphore(limit), patience

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """Run `work` and return its result.

        Raises OSError after `patience` seconds, while the call goes on.
        """
        try:
            async with asyncio.timeout(self._patience) as limit:
                return await self._run(work)
        except TimeoutError:
            if limit.expired():
                raise OSError(errno.ETIMEDOUT, f"no answer in {self._patience:g}s") from None
            raise

    async def _run(self, work: Callable[[], _Result]) -> _Result:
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
        try:
            threading.Thread(target=call, daemon=True).start()
        except RuntimeError as error:
            self._free.release()
            raise OSError(errno.EAGAIN, str(error)) from None
        return await done


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait for the event, clear it, and say whether it came in time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    happened = event.is_set()
    event.clear()
    return happened


def until_tick(period: float) -> float:
    """Return the seconds to the next multiple of `period`, so that polling jobs wake together."""
    return period - time.monotonic() % period


async def in_slices(items: Iterable[_Result]) -> AsyncIterator[_Result]:
    """Yield the items, and let an NRI call in after each millisecond of work on them."""
    pause_at = time.monotonic() + SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + SLICE_SECONDS


def start_jobs(
    group: asyncio.TaskGroup,
    jobs: Mapping[str, Job],
    report: Callable[[str, Exception | None], None],
) -> dict[str, asyncio.Task[None]]:
    return {
        name: group.create_task(keep_running(job, partial(report, name)))
        for name, job in jobs.items()
    }


def first_error(error: Exception) -> Exception:
    return first_error(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


async def keep_running(job: Job, report: Callable[[Exception | None], None]) -> None:
    """Run the job, and start it again after each error.

    `report` gets each error, and None once the job has run for a while without one.
    """
    loop, delay, last = asyncio.get_running_loop(), FIRST_RETRY_SECONDS, ""
    while True:
        began, recovered = loop.time(), loop.call_later(RECOVERED_SECONDS, report, None)
        try:
            await job()
            return
        except MustStopError:
            raise
        except Exception as error:
            cause = first_error(error)
            if repr(error) != last and not isinstance(cause, OSError | OperationError):
                log.exception("a background job failed")
            last = repr(error)
            report(cause)
        finally:
            recovered.cancel()
        lasted = loop.time() - began > RECOVERED_SECONDS
        delay = FIRST_RETRY_SECONDS if lasted else min(2 * delay, LAST_RETRY_SECONDS)
        await asyncio.sleep(delay)
