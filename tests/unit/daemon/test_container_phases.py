"""The promises, through events that are lost, repeated and reordered, and through restarts.

The model is the kubelet and the runtime. Numa0 is CPUs 2-3 and numa1 is 10-11.
"""

import asyncio
import contextlib
import itertools
import threading
from dataclasses import dataclass
from unittest import mock

import hypothesis
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.moves.steps import MoveOptions
from nodeplugin.daemon.state.containers import Phase
from nodeplugin.host import threads
from nodeplugin.kubelet import pod_resources
from nodeplugin.store.run_dir import peek_grants
from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import TWO_POOLS, UNALLOCATED, cpus
from tests.standins.in_process import InProcess
from tests.standins.rig import cpuset, quota, temporary_rig
from tests.standins.runtime import RefusedError

CREATED, RUNNING, STOPPED = nri.Container.CREATED, nri.Container.RUNNING, nri.Container.STOPPED
POOLS = {"numa0": cpus("2-3"), "numa1": cpus("10-11")}
FATES = st.sampled_from(["now", "now", "late", "lost"])
NO_GRACE = (0.0, *MoveOptions()[1:])
PICK = st.integers(0, 11)


@dataclass
class Slot:
    """A container of a pod's spec, which the kubelet runs again and again."""

    pod: nri.Pod
    cpu: int
    ticket: int | None
    container: nri.Container | None = None
    disowned: bool = False

    def is_in(self, *states):
        return self.container is not None and self.container.state in states


class Node(RuleBasedStateMachine):
    config, pools, lasting_files = TWO_POOLS, POOLS, ("lock",)
    exclusive = (4, 12, 3, 5, 11)  # each pool keeps a CPU, whichever the kubelet hands out

    def __init__(self):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        self.rig = self.cleanup.enter_context(temporary_rig())
        self.cleanup.enter_context(mock.patch.object(MoveOptions.__new__, "__defaults__", NO_GRACE))
        self.rig.configure(self.config)
        self.runtime, self.slots, self.daemon = self.rig.runtime, [], None
        self.late, self.heard = [], []  # events yet to come, and events that may come again
        self.known_stopped = set()
        self.start_daemon()

    def pick(self, number, test):
        slots = [slot for slot in self.slots if test(slot)]
        return slots[number % len(slots)] if slots else None

    def send(self, name, slot, fate):
        """Deliver, delay or lose an event, which carries the container as it is now."""
        then = nri.Container()
        then.CopyFrom(slot.container)
        if fate == "now" and self.daemon:
            self.deliver((name, then, slot.pod))
        elif fate == "late" and self.daemon:
            self.late.append((name, then, slot.pod))

    def deliver(self, event):
        with contextlib.suppress(RefusedError):  # only a start event can be refused
            self.runtime.event(*event)
        self.heard.append(event)
        if event[0] in ("StopContainer", "RemoveContainer"):
            self.known_stopped.add(event[1].id)

    def end_starts_of(self, slot):
        """Drop the start events still to come for the slot's container.

        A start can be reported out of order, but never after the ticket's next creation.
        """
        ended = slot.container.id if slot.container else None
        for events in (self.late, self.heard):
            events[:] = [e for e in events if e[1].id != ended or "Start" not in e[0]]

    # The kubelet and the runtime

    @initialize(pods=st.lists(st.tuples(PICK, FATES), min_size=2, max_size=3))
    def begin_with_running_pods(self, pods):
        for where, fate in pods:
            self.admit_pod(mixed=True, where=where, finite=True)
            self.start(0, "now", fate)

    @precondition(lambda self: len(self.slots) < len(self.exclusive))
    @rule(mixed=st.sampled_from([True, True, False]), where=PICK, finite=st.booleans())
    def admit_pod(self, mixed, where, finite):
        free = [cpu for cpu in self.exclusive if all(slot.cpu != cpu for slot in self.slots)]
        tickets = {slot.ticket for slot in self.slots}
        ticket = next(n for n in itertools.count() if n not in tickets) if mixed else None
        pod = self.rig.pod(quota="100000 100000" if finite else "max 100000")
        self.slots.append(slot := Slot(pod, free[where % len(free)], ticket))
        self.create_in(slot)

    @rule(number=PICK)
    def create_again(self, number):
        if slot := self.pick(number, lambda slot: not slot.is_in(RUNNING)):
            self.create_in(slot)

    def create_in(self, slot):
        self.end_starts_of(slot)
        mixed = slot.ticket is not None
        new = self.rig.container(slot.pod, str(slot.cpu), mixed=mixed, ticket=slot.ticket)
        # An earlier container that was only created stays in the runtime's list, and never runs.
        slot.container = None
        if not self.daemon:  # the container slips past the gate
            self.runtime.slip_in(new)
            new.state = CREATED
        else:
            try:
                reply = self.runtime.create(new)
            except RefusedError:
                assert mixed
                return
            assert reply.HasField("adjust") == mixed
            if mixed:
                self.assert_served(slot, new)
                assert new.id in [grant.id for grant in peek_grants(self.rig.run_dir)]
        slot.container = new

    @rule(number=PICK, first=FATES, second=FATES)
    def start(self, number, first, second):
        if slot := self.pick(number, lambda slot: slot.is_in(CREATED)):
            self.send("StartContainer", slot, first)
            slot.container.state = RUNNING
            self.send("PostStartContainer", slot, second)

    @rule(number=PICK)
    def resend_cpuset(self, number):
        if slot := self.pick(number, lambda slot: slot.is_in(RUNNING)):
            granted = self.daemon and self.daemon.parts.containers.ledger.get(slot.container.id)
            if not self.daemon:
                self.runtime._apply(slot.container, nri.Resources(cpu={"cpus": str(slot.cpu)}))
                return
            self.runtime.update(slot.container, str(slot.cpu))
            if granted:
                assert cpus(cpuset(slot.container)) - cpus(str(slot.cpu))

    @rule(number=PICK, first=FATES, second=FATES)
    def stop(self, number, first, second):
        if slot := self.pick(number, lambda slot: slot.is_in(RUNNING)):
            slot.container.state = STOPPED
            self.send("StopContainer", slot, first)
            self.send("RemoveContainer", slot, second)

    @precondition(lambda self: self.slots)
    @rule(number=PICK, fate=FATES)
    def delete_pod(self, number, fate):
        slot = self.slots.pop(number % len(self.slots))
        self.end_starts_of(slot)
        for container in list(self.runtime.containers.values()):
            if container.pod_sandbox_id == slot.pod.id:
                del self.runtime.containers[container.id]
        del self.runtime.pods[slot.pod.id]
        slot.container = nri.Container()
        self.send("StopPodSandbox", slot, fate)

    @precondition(lambda self: self.slots)
    @rule(number=PICK, where=PICK, fate=FATES, catch_up=st.booleans())
    def replace_pod(self, number, where, fate, catch_up):
        """Replace a pod.

        The new pod gets the old pod's ticket, perhaps before the daemon has heard of the old pod's
        end.
        """
        self.delete_pod(number, fate)
        self.admit_pod(mixed=True, where=where, finite=True)
        self.start(-1, "now", "now")
        while catch_up and self.late:
            self.deliver_late(0)

    @precondition(lambda self: self.late)
    @rule(number=PICK)
    def deliver_late(self, number):
        self.deliver(self.late.pop(number % len(self.late)))

    @precondition(lambda self: self.heard)
    @rule(number=PICK)
    def repeat(self, number):
        self.deliver(self.heard[number % len(self.heard)])

    @precondition(lambda self: self.heard)
    @rule()
    def repeat_the_last_in_reverse(self):
        for event in self.heard[:-13:-1]:
            self.deliver(event)

    @precondition(lambda self: self.daemon)
    @rule(number=PICK, then_restart=st.booleans())
    def kubelet_denies_exclusive_cpus(self, number, then_restart):
        containers = self.daemon.parts.containers
        slot = self.pick(
            number, lambda s: s.is_in(RUNNING) and containers.ledger.get(s.container.id)
        )
        if slot and slot.cpu not in (3, 11):
            slot.disowned = True
            grant = containers.ledger.get(slot.container.id)
            self.daemon.call(containers.disown, grant, grant.request.exclusive)
            if then_restart:
                self.start_daemon()

    # The operator

    @precondition(lambda self: self.daemon)
    @rule(pool=st.sampled_from(list(POOLS)), turns=st.integers(1, 12))
    def begin_drain(self, pool, turns):
        """Begin a drain, and leave its move under way when the next rule comes."""
        parts = self.daemon.parts
        for name in POOLS:
            self.daemon.run(parts.saved.set_cordon(name, name == pool))
        self.daemon.loop.create_task(parts.mover.move(
            [grant.id for grant in parts.containers.ledger if grant.pool == pool],
            MoveOptions(force=True),
            pool,
        ))  # fmt: skip
        for _ in range(turns):
            self.daemon.run(asyncio.sleep(0))

    @precondition(lambda self: self.daemon)
    @rule()
    def kill_daemon(self):
        self.daemon.close()
        self.daemon, self.late, self.heard, self.known_stopped = None, [], [], set()

    @rule()
    def start_daemon(self):
        """Start a new daemon, and check that it repairs whatever has happened."""
        if self.daemon:
            self.kill_daemon()
        self.daemon = daemon = InProcess(self.rig)
        self.meet_kubelet()
        self.runtime.synchronize()
        daemon.call(daemon.parts.hooks.ready)
        daemon.run(self.until_quiet())
        for slot in self.slots:
            if slot.is_in(RUNNING) and slot.ticket is not None:
                (self.assert_given_back if slot.disowned else self.assert_served)(
                    slot, slot.container
                )
        running = {s.container.id for s in self.slots if s.is_in(RUNNING) and s.ticket is not None}
        bound = {grant.id for grant in daemon.parts.containers.ledger if grant.bound}
        assert bound <= running | self.created_ids()

    def meet_kubelet(self):
        """Reserved pools serve before the kubelet has answered."""

    def created_ids(self):
        return {c.id for c in self.runtime.containers.values() if c.state == CREATED}

    async def until_quiet(self):
        calm = 0
        while calm < 40:
            await asyncio.sleep(0)
            busy = any(t.name.endswith("(call)") for t in threading.enumerate())
            calm = 0 if busy else calm + 1

    # The promises

    def held(self):
        """Return the CPUs that running containers hold exclusively."""
        return CpuSet.of(s.cpu for s in self.slots if s.is_in(RUNNING) and not s.disowned)

    def assert_served(self, slot, container):
        files, own = self.rig.files(container), cpus(str(slot.cpu))
        shared = cpus(cpuset(container)) - own
        assert own <= cpus(cpuset(container))
        assert files == {"exclusive": str(own), "shared": str(shared), "pool": files.get("pool")}
        assert shared
        assert shared <= self.pools[files["pool"]]
        assert (
            quota(container) == -1
            or self.runtime.cgroup(container).joinpath("cpu.max").read_text() == "max"
        )
        assert self.rig.pod_quota_file(slot.pod).read_text().startswith("max")

    def assert_given_back(self, slot, container):
        assert (cpuset(container), quota(container)) == (str(slot.cpu), 100_000)
        assert self.daemon.parts.containers.phase(container.id) == Phase.DISOWNED

    @invariant()
    def a_container_that_did_not_ask_is_never_changed(self):
        for slot in self.slots:
            if slot.container and slot.ticket is None:
                assert self.runtime.history[slot.container.id] == [str(slot.cpu)]
                assert (quota(slot.container), list(slot.container.env)) == (100_000, [])

    @invariant()
    def exclusive_cpus_are_kept_and_never_shared(self):
        for slot in self.slots:
            if slot.is_in(RUNNING):
                assert slot.cpu in cpus(cpuset(slot.container))
        if self.daemon:
            for grant in self.daemon.parts.containers.ledger:
                assert not grant.pool_cpus & self.held()

    @invariant()
    def a_running_container_with_a_grant_sees_its_own_files(self):
        for slot in self.slots:
            if self.daemon and slot.is_in(RUNNING) and slot.ticket is not None:
                own, seen = str(slot.cpu), self.rig.files(slot.container).get("exclusive")
                granted = self.daemon.parts.containers.ledger.get(slot.container.id)
                assert seen == own if granted else seen in (own, None)

    @invariant()
    def no_event_brings_a_stopped_container_back(self):
        for container_id in self.known_stopped:
            assert not self.daemon.parts.containers.get(container_id)

    @invariant()
    def entries_ledger_and_records_agree(self):
        if self.daemon:
            containers = self.daemon.parts.containers
            granted = {entry.id: entry.grant for entry in containers if entry.grant}
            assert granted == {grant.id: grant for grant in containers.ledger}
            assert granted == {grant.id: grant for grant in peek_grants(self.rig.run_dir)}
            for entry in containers:
                assert bool(entry.grant) == (
                    entry.phase in (Phase.ASSUMED, Phase.BOUND, Phase.MOVING)
                )

    def teardown(self):
        """Remove every pod, and check that a new daemon leaves nothing behind."""
        with self.cleanup:
            self.cleanup.callback(lambda: self.daemon and self.daemon.close())
            self.slots.clear()
            self.runtime.containers.clear()
            self.runtime.pods.clear()
            self.start_daemon()
            left = (path.name for path in self.rig.run_dir.rglob("*") if path.is_file())
            assert tuple(sorted(left)) == self.lasting_files
            assert (list(self.daemon.parts.containers), list(self.daemon.parts.problems)) == (
                [],
                [],
            )


class BorrowingNode(Node):
    """The kubelet gives out five CPUs, so its pools go further away and onto the reserved ones."""

    config, lasting_files = UNALLOCATED, ("loans.json", "lock")
    pools, exclusive = dict.fromkeys(POOLS, cpus("0-15")), (7, 15, 6, 14, 5)

    def meet_kubelet(self):
        self.cleanup.enter_context(mock.patch.object(threads, "kernel_keeps_pinning", lambda: True))
        self.daemon.call(self.daemon.parts.readiness.kubelet_answered, CpuSet.of(self.exclusive))

    @precondition(lambda self: self.daemon)
    @rule()
    def come_home(self):
        with mock.patch.object(pod_resources, "list_pods", mock.AsyncMock(return_value=[])):
            self.daemon.run(self.daemon.parts.hooks.hand_back.settle())

    @invariant()
    def no_pool_is_empty(self):
        if self.daemon:
            assert all(grant.shared for grant in self.daemon.parts.containers.ledger)


TestNode, TestBorrowingNode = Node.TestCase, BorrowingNode.TestCase
# Shrinking a failure would take many minutes.
TestNode.settings = TestBorrowingNode.settings = settings(phases=[hypothesis.Phase.generate])
