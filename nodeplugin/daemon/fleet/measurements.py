"""Carries out the orders to measure, and keeps each answer until its order is withdrawn."""

import asyncio
import os
import subprocess
from collections import deque
from collections.abc import Mapping
from typing import NoReturn

import msgspec

from nodeplugin.apiserver.measuring import MAX_REPORT_BYTES, SECONDS, Answer, Measuring, Order
from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.fleet.programs import last_words, run_module, watch_flags
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, ReportChanged
from nodeplugin.errors import OperationError
from nodeplugin.text import quote, shorten, suggest

AT_ONCE = 2  # runs of advise, and as many of top and threads together
QUEUE_SECONDS = 15.0
SPARE_SECONDS = 60.0  # for a program to start and to end
KEEP_SECONDS = 300.0  # an answer whose order nobody withdraws
MAX_KEPT_BYTES = 2 * MAX_REPORT_BYTES


class Measurements:
    def __init__(self, settings: Settings, changes: Changes) -> None:
        self._settings, self._changes = settings, changes
        # An order names this, so none that was left for an earlier daemon is carried out.
        self._daemon = os.urandom(8).hex()
        self._orders: dict[str, Order] = {}
        self._answers: dict[str, Answer] = {}  # the latest last
        self._withdrawn = deque[str](maxlen=100)  # a restore of etcd can bring them back
        self._news = asyncio.Event()
        self._long, self._short = asyncio.Semaphore(AT_ONCE), asyncio.Semaphore(AT_ONCE)

    @property
    def status(self) -> Measuring:
        return Measuring(self._daemon, tuple(self._answers.values()))

    def take(self, orders: Mapping[str, Order]) -> None:
        ours = {key: order for key, order in orders.items() if order.daemon == self._daemon}
        if ours != self._orders:
            self._orders = ours
            self._news.set()

    async def run(self) -> NoReturn:
        tasks: dict[str, asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    for key in tasks.keys() - self._orders.keys():
                        tasks.pop(key).cancel()
                        self._withdrawn.append(key)
                        self._answers.pop(key, None)
                        self._changes.publish(ReportChanged())
                    for key in self._orders.keys() - tasks.keys():
                        tasks[key] = group.create_task(self._answer(key, self._orders[key]))
                    await wait_for_event(self._news, None)
        finally:  # after a bug this job starts again, and must not run into it once more
            self._withdrawn.extend(tasks)
            self._answers.clear()

    async def _answer(self, key: str, order: Order) -> None:
        if key not in self._withdrawn:
            self._tell(key, Answer(state="running"))
            try:
                self._tell(key, await self._measure(order))
            except OperationError as error:
                self._tell(key, Answer(state="failed", error=str(error)))
            await asyncio.sleep(KEEP_SECONDS)
        self._tell(key, Answer(state="expired"))  # the next operator's command removes the order

    def _tell(self, key: str, answer: Answer) -> None:
        self._answers.pop(key, None)
        self._answers[key], size = msgspec.structs.replace(answer, id=key), 0
        for each in reversed([*self._answers.values()]):
            size += len(each.report)
            if each.report and size > MAX_KEPT_BYTES:
                self._answers[each.id] = Answer(each.id, "expired")
        self._changes.publish(ReportChanged())

    async def _measure(self, order: Order) -> Answer:
        words, flags = self._command_line(order)
        places = self._long if order.command == "advise" else self._short
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await places.acquire()
        except TimeoutError:
            raise OperationError(f"it is busy with {AT_ONCE} such orders; try again") from None
        try:
            return await _run(words, flags, order.seconds + SPARE_SECONDS)
        except (OSError, ValueError) as error:
            raise OperationError(f"cannot run {words[0]}: {shorten(error, 600)}") from None
        finally:
            places.release()

    def _command_line(self, order: Order) -> tuple[list[str], dict[str, object]]:
        if order.command not in SECONDS:
            known = suggest(order.command, SECONDS)
            raise OperationError(f"its daemon has no command {quote(order.command)}; {known}")
        shortest, longest = SECONDS[order.command]
        if not shortest <= order.seconds <= longest:
            bounds = f"{shortest:g} to {longest:g} s"
            raise OperationError(f"{order.command} takes {bounds}, not {order.seconds:g} s")
        settings, time = self._settings, f"{order.seconds:.3f}s"
        flags: dict[str, object] = {**watch_flags(settings), "--interval": time}
        if order.command == "top":
            return ["top"], flags
        if order.command == "threads":
            return ["verify", "--threads"], flags | {"--pod": order.pod}
        del flags["--interval"], flags["--irq-dir"]
        flags |= {"--kubelet-dir": settings.source.kubelet_dir, "--procfs": settings.procfs}
        flags |= {"--cri-socket": settings.cri_socket} if settings.cri_socket else {}
        return ["advise"], flags | {"--duration": time}


async def _run(words: list[str], flags: dict[str, object], timeout: float) -> Answer:
    """Run the command. It ends when its input does, and so with this call or with the daemon."""
    theirs, ours = os.pipe()
    # The thread may start after this call has been cancelled, so it owns the other end.
    stdin = os.fdopen(theirs, "rb", buffering=0)

    def run() -> subprocess.CompletedProcess[bytes]:
        with stdin:
            return run_module("nodeplugin.cli.ordered", words, flags, timeout, theirs)

    try:
        done = await Workers(1).run(run)
        return msgspec.json.decode(done.stdout, type=Answer)
    except msgspec.DecodeError:
        raise OperationError(f"{words[0]} failed: {shorten(last_words(done), 600)}") from None
    except subprocess.TimeoutExpired:
        raise OperationError(f"{words[0]} did not end in {timeout:g} s, and was killed") from None
    finally:
        os.close(ours)
