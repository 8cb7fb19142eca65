"""A limit holds on every road: ticket, claim, shared claim, adoption, move and rename."""

import contextlib
import itertools
from typing import NamedTuple

import hypothesis
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from nodeplugin import names
from nodeplugin.daemon.moves.steps import MoveOptions
from nodeplugin.store import versioned
from nodeplugin.store.records import Prepared, Seat
from tests.machines import cpus
from tests.standins.in_process import InProcess
from tests.standins.preludes import kernel
from tests.standins.rig import cpuset, eventually, eventually_equal, temporary_rig
from tests.standins.runtime import RefusedError

# The same CPUs under other names, swapped, split and joined.
DRAWINGS = [
    {"a": "2", "b": "3"},
    {"a": "3", "b": "2"},
    {"c": "2", "d": "3"},
    {"c": "2-3"},
    {"a": "2-3", "d": "10"},
    {"b": "2", "d": "3,10"},
]
CONFIGS = st.fixed_dictionaries(
    {
        "drawing": st.sampled_from(DRAWINGS),
        "per_pool": st.integers(1, 3),
        "per_node": st.sampled_from([3, 8]),
        "default_budget": st.sampled_from([0, 40]),
    }
)
BUDGETS = st.sampled_from([0, 0, 30, 70])
PICK = st.integers(0, 11)
AT_ONCE = MoveOptions(grace=0, force=True)


class Running(NamedTuple):
    container: object
    cpu: int
    budget: int
    claim: str


class Node(RuleBasedStateMachine):
    """The checks go by the cpusets in the runtime, and never by the daemon's counts."""

    def __init__(self):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        self.rig = self.cleanup.enter_context(temporary_rig())
        self.rig.kubelet.start()
        self.daemon, self.running, self.cordoned = None, [], set()
        self.claims, self.numbers = {}, itertools.count()

    def teardown(self):
        with self.cleanup:
            if self.daemon:
                self.daemon.close()

    def write_config(self, drawing, per_pool, per_node, default_budget):
        self.pools = {name: cpus(listed) for name, listed in drawing.items()}
        self.per_pool, self.per_node, self.default_budget = per_pool, per_node, default_budget
        pools = [{"name": n, "cpus": c, "maxContainers": per_pool} for n, c in drawing.items()]
        budget = {"defaultBudget": default_budget} if default_budget else {}
        self.rig.configure({"pools": pools, "maxContainers": per_node, **budget})

    def pool(self, number):
        return list(self.pools)[number % len(self.pools)]

    def users(self, pool):
        return [r for r in self.running if cpus(cpuset(r.container)).overlaps(self.pools[pool])]

    def pool_named(self, running):
        return self.rig.files(running.container).get("pool")

    @contextlib.contextmanager
    def checking(self, is_exempt=lambda running, pool: False):
        """Check each container that comes onto a pool's CPUs against all the limits."""
        before = {pool: {r.container.id for r in self.users(pool)} for pool in self.pools}
        on_node = set().union(*before.values())
        yield
        for pool, own in self.pools.items():
            users = self.users(pool)
            for new in users:
                if new.container.id not in before[pool] and not is_exempt(new, pool):
                    assert pool not in self.cordoned
                    assert len(users) <= self.per_pool
                    assert not new.budget or sum(r.budget for r in users) <= 100 * len(own)
                    if new is self.newcomer:
                        assert len(on_node) < self.per_node
        self.newcomer = None

    def arrive(self, budget, claim="", adopted=False):
        """Try to run a container, and say whether it has a pool."""
        cpu = min(set(cpus("4-7,12-15")) - {r.cpu for r in self.running})
        new = self.rig.container(None, str(cpu), mixed=not claim, budget=0 if claim else budget)
        if claim:
            source = f"{self.rig.run_dir}/claims/{claim}/{new.id}"
            new.mounts.add(destination=names.TICKET_MOUNT, source=source)
        if adopted:
            self.rig.runtime.slip_in(new)
            self.rig.runtime.update(new, str(cpu))
        else:
            with contextlib.suppress(RefusedError):
                self.rig.runtime.run(new)
        if cpuset(new) == str(cpu):
            self.rig.runtime.stop(new)
            return False
        self.newcomer = Running(new, cpu, budget or self.default_budget, claim)
        self.running.append(self.newcomer)
        return True

    @initialize(config=CONFIGS)
    def boot(self, config):
        self.newcomer = None
        self.write_config(**config)
        self.restart()

    @rule()
    def restart(self):
        if self.daemon:
            self.daemon.close()
        self.daemon = InProcess(self.rig)
        with self.checking():
            self.rig.runtime.synchronize()
            self.daemon.call(self.daemon.parts.hooks.ready)
            self.daemon.call(self.daemon.parts.readiness.kubelet_answered, cpus("4-7,12-15"))

    @rule(budgets=st.lists(BUDGETS, min_size=1, max_size=3), adopted=st.booleans())
    def come_with_tickets(self, budgets, adopted):
        for budget in budgets[: 8 - len(self.running)]:
            with self.checking():
                self.arrive(budget, adopted=adopted)

    @rule(number=PICK, budget=BUDGETS, counted=st.booleans(), users=st.integers(1, 3))
    def come_with_a_new_claim(self, number, budget, counted, users):
        uid, share = f"claim{next(self.numbers)}", "share" if counted else ""
        self.claims[uid] = seat = Seat(
            "seat", f"n/{self.pool(number)}", "seats", False, share, budget
        )
        record = Prepared(1, uid, uid, users > 1, (seat,))
        versioned.save(self.rig.run_dir / f"prepared/{uid}.json", record)
        for _ in range(users):
            self.come_with_an_earlier_claim(-1, adopted=False)

    @precondition(lambda self: self.claims)
    @rule(number=PICK, adopted=st.booleans())
    def come_with_an_earlier_claim(self, number, adopted):
        if len(self.running) == 8:
            return
        uid, seat = list(self.claims.items())[number % len(self.claims)]
        is_first, own = all(r.claim != uid for r in self.running), seat.dra_pool.removeprefix("n/")
        with self.checking(lambda _, pool: is_first and pool == own):
            has_pool = self.arrive(seat.budget, uid, adopted)
        if is_first and own in self.pools and (seat.share_id or not seat.budget):
            assert has_pool

    @precondition(lambda self: self.running)
    @rule(number=PICK)
    def stop(self, number):
        self.rig.runtime.stop(self.running.pop(number % len(self.running)).container)

    @rule(config=CONFIGS)
    def rename(self, config):
        before = [cpuset(r.container) for r in self.running]
        self.write_config(**config)
        assert self.daemon.run(self.daemon.parts.reloader.reload()) is None
        assert [cpuset(r.container) for r in self.running] == before

    @rule(number=PICK, closed=st.booleans())
    def set_cordon(self, number, closed):
        self.daemon.run(self.daemon.parts.saved.set_cordon(self.pool(number), closed))
        (self.cordoned.add if closed else self.cordoned.discard)(self.pool(number))

    @rule(number=PICK)
    def drain(self, number):
        self.cordoned.add(pool := self.pool(number))
        with self.checking():
            steps = self.daemon.run(self.daemon.parts.mover.drain(pool, AT_ONCE))
        stuck = {step.before.id for step in steps if not step.after}
        assert {r.container.id for r in self.users(pool)} <= stuck

    @rule()
    def apply(self):
        had = {r.container.id: self.pool_named(r) for r in self.running}
        with self.checking(lambda running, pool: had[running.container.id] == pool):
            self.daemon.run(self.daemon.parts.mover.apply(AT_ONCE))

    @rule()
    def rebalance(self):
        with self.checking():
            self.daemon.run(self.daemon.parts.mover.rebalance(AT_ONCE, None))


TestNode = Node.TestCase
# Shrinking a failure would take many minutes.
TestNode.settings = settings(phases=[hypothesis.Phase.generate])


def pool_loads(rig):
    return {p["name"]: (p["containers"], p["budgetUsed"]) for p in rig.status()["pools"]}


def test_a_shared_claims_seat_is_honoured_once(rig, dra):
    dra.start({"pools": [{"name": "only", "cpus": "2", "maxContainers": 3}], "defaultBudget": 40})
    cdi_id = dra.prepared("cell", "only", shared=True)
    apps = [dra.run(cdi_id, exclusive=cpu) for cpu in "45"]
    with pytest.raises(RefusedError, match="out of budget, with 20 left and 40 asked"):
        dra.run(cdi_id, exclusive="6")
    dra.run(cdi_id, exclusive="6", budget=5)
    with pytest.raises(RefusedError, match="full, with maxContainers 3"):
        dra.run(cdi_id, exclusive="7", budget=5)
    rig.runtime.stop(apps[0])
    rig.call("cordon", pool="only")
    with pytest.raises(RefusedError, match="cordoned"):
        dra.run(cdi_id, exclusive="7")
    assert pool_loads(rig) == {"only": (2, 45)}


def test_budgets_and_drains_follow_the_cpus_when_pools_are_renamed(rig):
    rig.start({"sharedCpus": "2,10"}, prelude=kernel("6.12"))
    app = rig.run(exclusive="4", budget=70)
    rig.reload({"sharedCpus": "2,10", "splitBy": "numa"})
    assert pool_loads(rig) == {"numa0": (1, 70), "numa1": (1, 70)}
    with pytest.raises(RefusedError, match="30 left and 31 asked"):
        rig.run(exclusive="5", budget=31)
    assert [each["toPool"] for each in rig.call("drain", pool="numa0", grace=0)["moved"]] == [
        "numa1"
    ]
    assert (cpuset(app), pool_loads(rig)) == ("4,10", {"numa0": (0, 0), "numa1": (1, 70)})


def test_the_containers_of_a_full_pool_can_move_once_it_is_split(rig):
    rig.start({"sharedCpus": "2,10"}, prelude=kernel("6.12"))
    apps = [rig.run(exclusive=cpu, budget=50) for cpu in "4567"]
    rig.reload({"sharedCpus": "2,10", "splitBy": "numa"})
    assert rig.call("apply", grace=0)["stuck"] == []
    assert sorted(rig.files(app)["pool"] for app in apps) == ["numa0", "numa0", "numa1", "numa1"]


def test_a_container_keeps_its_place_until_its_move_has_ended(rig):
    """If the move fails, it goes back."""
    pools = [{"name": n, "cpus": c, "maxContainers": 1} for n, c in (("a", "2"), ("b", "3"))]
    app = rig.start({"pools": pools}, prelude=kernel("6.12")).run(exclusive="4")
    with rig.begin("drain", pool="a", grace=600):
        eventually(lambda: cpuset(app) == "2-4")
        rig.call("uncordon", pool="a")
        with pytest.raises(RefusedError, match="a: full"):
            rig.run(exclusive="5")


def test_a_rebalance_hands_on_a_place_that_it_frees(rig):
    pools = [{"name": n, "cpus": c, "maxContainers": 1} for n, c in zip("abc", "123", strict=True)]
    rig.start({"pools": pools}, prelude=kernel("6.12")).call("cordon", pool="a")
    apps = [rig.run(rig.pod(pool=wish), cpu) for wish, cpu in (("a,b", "4"), ("b,c", "5"))]
    rig.call("uncordon", pool="a")
    foreseen = rig.call("rebalance", dry_run=True)["moved"]
    assert rig.call("rebalance", grace=0)["moved"] == foreseen
    assert [cpuset(app) for app in apps] == ["1,4", "2,5"]


def test_a_hidden_budget_is_corrected_no_further_than_the_pool_has_room(rig):
    rig.start({"sharedCpus": "2", "defaultBudget": 10}).run(exclusive="6", budget=60)
    app = rig.container(owner := rig.pod())
    rig.list_pod(owner, app, [4, 5], budget=90)
    rig.runtime.create(app)
    eventually_equal(lambda: pool_loads(rig), {"default": (2, 100)})


def test_a_claim_with_a_count_keeps_room_for_only_one_container(rig, dra):
    dra.start({"pools": [{"name": "only", "cpus": "2", "maxContainers": 3}]})
    dra.allocate("greedy", "only", count=3)
    results = dra.api.claims["greedy"]["status"]["allocation"]["devices"]["results"]
    results += [results[1] | {"device": f"seat-{number}"} for number in (1, 2)]
    last = dra.driver.prepare("greedy").devices[-1]
    eventually_equal(dra.api.seats, {"only": [0, 1, 2, 3, 4]})
    dra.run(last.cdi_device_ids[0])
    rig.run(exclusive="5")
    eventually_equal(dra.api.seats, {"only": [0, 1, 2, 3]})


def test_a_budget_that_an_older_scheduler_ignored_is_applied_and_must_fit(rig, dra):
    dra.api.consumable = True
    dra.start({"sharedCpus": "2"})
    first, second = (
        dra.prepared(name, "default", seat=seat, capacity={"requests": {"percent": "60"}})
        for seat, name in enumerate(("du", "cu"))
    )
    with pytest.raises(RefusedError, match="keep one"):
        dra.run(first, budget=10)
    dra.run(first)
    with pytest.raises(RefusedError, match="40 left and 60 asked"):
        dra.run(second, exclusive="5")
    assert pool_loads(rig) == {"default": (1, 60)}


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"a": "2"}, "the node has no other pool"),
        ({"a": "2", "b": "3"}, "no other pool can take it (b: not listed in nodeplugin.io/pool)"),
    ],
)
def test_a_stuck_drain_names_the_cause_and_not_its_own_cordon(rig, config, reason):
    pools = [{"name": name, "cpus": listed} for name, listed in config.items()]
    rig.start({"pools": pools}, prelude=kernel("6.12")).run(rig.pod(pool="a"))
    assert [each["reason"] for each in rig.call("drain", pool="a")["stuck"]] == [reason]
