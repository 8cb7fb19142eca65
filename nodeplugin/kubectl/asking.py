"""Orders nodes to measure, waits for their answers, and withdraws the orders."""

import contextlib
import json
import signal
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from msgspec import structs

from nodeplugin.apiserver.measuring import Answer, Order
from nodeplugin.errors import OperationError
from nodeplugin.kubectl.cluster import AT_ONCE, Cluster, FleetNode, NoRightError

BATCH = 250  # nodes that are ordered between two looks, so that no answer lies long unread
LOOK_SECONDS = 0.5, 5.0  # when an answer is due, and until then
_OLD_CRD = (
    "the cluster's SharedCpuNode resource is too old for this order; upgrade the chart, or apply "
    "daemonset/rendered/crds.yaml"
)


class Measured(NamedTuple):
    report: dict[str, Any]  # as the node's own command prints it
    cut: dict[str, int]  # how many entries its lists lack, by their keys

    def as_json(self, node: str) -> dict[str, Any]:
        return self.report | {"node": node, "cut": self.cut}


class Answers(NamedTuple):
    measured: dict[str, Measured]
    failed: dict[str, str]  # why each of the other nodes gave no report


class _Placed(NamedTuple):
    daemon: str
    generation: int
    due: float


def ask(cluster: Cluster, nodes: list[FleetNode], order: Order, patience: float) -> Answers:
    """Return each node's answer. A node has the order's own time and `patience` seconds more."""
    asking = _Asking(cluster, order, patience)
    asking.answers.failed.update({node.name: node.silent for node in nodes if node.silent})
    try:
        with _ending_as_on_ctrl_c():
            asking.follow([node for node in nodes if not node.silent])
    finally:
        asking.withdraw(list(asking.placed))
    measured, failed = asking.answers
    return Answers(dict(sorted(measured.items())), dict(sorted(failed.items())))


@contextlib.contextmanager
def _ending_as_on_ctrl_c() -> Iterator[None]:
    """Let a kill or a closed terminal withdraw the orders too, as one may run for an hour."""
    ends = (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP"))
    fatal = [each for each in ends if signal.getsignal(each) == signal.SIG_DFL]  # not under nohup
    for each in fatal:
        signal.signal(each, signal.default_int_handler)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)


class _Asking:
    def __init__(self, cluster: Cluster, order: Order, patience: float) -> None:
        self._cluster, self._order, self._patience = cluster, order, patience
        self._id = str(uuid.uuid4())
        self.placed: dict[str, _Placed] = {}  # the nodes that may have the order
        self.answers = Answers({}, {})

    def follow(self, waiting: list[FleetNode]) -> None:
        took = 0.0
        while waiting or self.placed:
            batch, waiting = waiting[:BATCH], waiting[BATCH:]
            _in_parallel(self._place, batch)
            self._withdraw_settled()
            if not self.placed:
                continue
            if not waiting:
                soon, late = LOOK_SECONDS
                left = min(each.due for each in self.placed.values()) - time.monotonic()
                time.sleep(max(min(left, late), soon, took))  # a long list is asked for less often
            began = time.monotonic()
            try:
                nodes = self._cluster.nodes(list(self.placed))
            except OperationError as error:  # a short outage must not waste a long measurement
                nodes, late = [], began - self._patience
                overdue = (name for name, each in self.placed.items() if each.due < late)
                self.answers.failed.update(dict.fromkeys(overdue, str(error)))
            took = time.monotonic() - began
            waiting = [node for node in nodes if self._look(node, began)] + waiting
            self._withdraw_settled()

    def _place(self, node: FleetNode) -> None:
        """Write the order, and remove those that other commands have left behind."""
        daemon, answers = node.status.measuring.daemon, node.status.measuring.answers
        expired = {each.id for each in answers if each.state == "expired"}
        orders: dict[str, Order | None] = {
            key: None
            for key, each in node.spec.measure.items()
            if each.daemon != daemon or key in expired
        }
        orders[self._id] = structs.replace(self._order, daemon=daemon)
        self.placed[node.name] = _Placed(daemon, 0, 0)  # a patch that fails may yet be stored
        try:
            patched = self._cluster.patch(node.name, {"spec": {"measure": orders}})
        except NoRightError:
            del self.placed[node.name]
            raise
        except OperationError as error:
            self.answers.failed[node.name] = str(error)
            return
        if self._id not in patched.spec.measure:
            self.answers.failed[node.name] = _OLD_CRD
        due = time.monotonic() + (self._order.seconds if daemon else 0)
        self.placed[node.name] = _Placed(daemon, patched.metadata.generation, due)

    def _look(self, node: FleetNode, at: float) -> bool:
        """Note the node's answer or its fault. Return whether the order must be placed anew."""
        placed, status, fault = self.placed[node.name], node.status, None
        answer = next((each for each in status.measuring.answers if each.id == self._id), None)
        if answer and answer.state != "running":
            fault = self._read(node.name, answer)
        elif node.silent:
            fault = node.silent
        elif status.measuring.daemon and not placed.daemon:
            return True  # an older CRD had dropped its name, and our order made it write again
        elif status.measuring.daemon != placed.daemon:
            fault = "its daemon has restarted meanwhile; try again"
        elif not placed.daemon and status.observed_generation >= placed.generation:
            fault = f"its daemon, of version {status.version}, takes no such order; upgrade it"
        elif placed.daemon and self._id not in node.spec.measure:
            fault = "the order was removed before it was answered; try again"
        elif at > placed.due + self._patience:
            fault = "it did not answer in time; see status, or raise --timeout"
        if fault:
            self.answers.failed[node.name] = fault
        return False

    def _read(self, name: str, answer: Answer) -> str | None:
        if answer.state != "done":
            return answer.error or "its answer was dropped before it was read; try again"
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(report := json.loads(answer.report), dict):
                cut = {each.list: each.entries for each in answer.cut}
                self.answers.measured[name] = Measured(report, cut)
                return None
        return "its answer is not a report; read its daemon's log"

    def _withdraw_settled(self) -> None:
        self.withdraw([name for name in self.placed if any(name in each for each in self.answers)])

    def withdraw(self, names: list[str]) -> None:
        """Remove the order, so that the daemon stops measuring and drops its answer."""

        def remove(name: str) -> None:
            with contextlib.suppress(OperationError):  # the answer then expires
                self._cluster.patch(name, {"spec": {"measure": {self._id: None}}})
            del self.placed[name]

        _in_parallel(remove, names)


def _in_parallel(work: Callable[[Any], None], items: Iterable[object]) -> None:
    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(work, items))  # after an error or a Ctrl-C, the rest do not begin
