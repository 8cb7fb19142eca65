"""The promises of placement, over generated machines and sequences of events."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec import structs

from nodeplugin.config import Config, Pool
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement import score
from nodeplugin.placement.annotations import Wishes
from nodeplugin.placement.decide import decide
from nodeplugin.placement.grant import Grant, Request, Site
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import resolve_layout
from nodeplugin.store.run_dir import RunDir
from nodeplugin.topology import LEVELS
from tests.machines import build_machine
from tests.placement import plan_moves

NAMES = ["a", "b", "c", "d"]
SMALL = st.integers(1, 2)
MACHINES = st.builds(build_machine, SMALL, SMALL, SMALL, st.integers(6, 8), SMALL, st.booleans())
WISHES = st.builds(
    Wishes,
    pools=st.just(()) | st.lists(st.sampled_from([*NAMES, "*"]), unique=True).map(tuple),
    preferred=st.sampled_from(LEVELS),
    required=st.sampled_from([None, None, None, *LEVELS]),
    group=st.sampled_from(["", "", "g", "h"]),
    exclusive_pool=st.sampled_from([False, False, False, True]),
    sticky_key=st.text(max_size=3),
)


MANY = [f"p{number}" for number in range(24)]


@given(machine=st.builds(build_machine, st.just(2), SMALL, SMALL, st.just(16)), data=st.data())
def test_ranking_pools_on_demand_decides_and_explains_as_ranking_them_all_does(machine, data):
    online, some = data.draw(st.permutations(list(machine.online))), st.sampled_from(MANY)
    kept, limits = st.sampled_from([(), (), ("ran",), ("other",)]), st.none() | st.just(1)
    pools = [
        Pool(name, CpuSet.of(online[at:28:24]), data.draw(limits), namespaces=data.draw(kept))
        for at, name in enumerate(MANY)
    ]
    layout = resolve_layout(Config(pools=tuple(pools), allow_exclusive_pools=True), machine)
    assert len(pools) > score.FEW_POOLS
    ledger, cordoned = Ledger(), data.draw(st.sets(some, max_size=4))
    for number, wishes in enumerate(data.draw(st.lists(WISHES, min_size=4, max_size=12))):
        listed = data.draw(st.lists(some | st.just("*"), max_size=3, unique=True))
        wishes, pod = structs.replace(wishes, pools=tuple(listed)), f"pod{number % 3}"
        own = CpuSet.of([data.draw(st.sampled_from(online[28:]))])
        request = Request(f"c{number}", "ran", pod, pod, f"c{number}", own, wishes, 0, NO_CPUS)
        asked = layout, cordoned, ledger, request, data.draw(st.none() | some)
        decisions = [decide(*asked, keep=keep) for keep in (None, 3)]
        with mock.patch.object(score, "FEW_POOLS", len(pools)):
            assert decisions == [decide(*asked, keep=keep) for keep in (None, 3)]
        if pool := decisions[0].pool:
            ledger.put(Grant(request, pool.name, pool.cpus, Site(ticket=f"t/{number}"), "", ()))


class Node(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.run_dir = RunDir(self.root)
        self.ledger = Ledger()
        self.cordoned, self.created = set(), 0

    def put(self, grant):
        self.ledger.put(grant)
        self.run_dir.save_grant(grant)

    def release(self, container_id):
        self.ledger.remove(container_id)
        self.run_dir.remove_grant(container_id)

    @initialize(machine=MACHINES, data=st.data())
    def boot(self, machine, data):
        ids = st.lists(st.sampled_from(list(machine.online)), min_size=1, max_size=5, unique=True)
        shared = data.draw(ids)
        limits = st.none() | st.integers(1, 3)
        pools = [
            Pool(name, CpuSet.of(shared[at :: len(NAMES)]), data.draw(limits))
            for at, name in enumerate(NAMES[: len(shared)])
        ]
        config = Config(pools=tuple(pools), max_containers=8, allow_exclusive_pools=True)
        self.layout = resolve_layout(config, machine)

    def free_cpus(self):
        taken = CpuSet.union(grant.request.exclusive for grant in self.ledger)
        return list(self.layout.machine.online - self.layout.cpus - taken)

    @precondition(lambda self: self.free_cpus())
    @rule(
        wishes=WISHES,
        pod=st.sampled_from("pqr"),
        budget=st.sampled_from([0, 0, 60]),
        data=st.data(),
    )
    def create(self, wishes, pod, budget, data):
        self.created += 1
        name = f"c/{self.created}"
        exclusive = CpuSet.of([data.draw(st.sampled_from(self.free_cpus()))])
        request = Request(name, "ran", pod, pod, name, exclusive, wishes, budget, NO_CPUS)
        last = data.draw(st.sampled_from([None, *NAMES]))
        decision = decide(self.layout, self.cordoned, self.ledger, request, last)

        shuffled = Ledger()
        for grant in data.draw(st.permutations(list(self.ledger))):
            shuffled.put(grant)
        assert decide(self.layout, self.cordoned, shuffled, request, last) == decision
        brief = decide(self.layout, self.cordoned, self.ledger, request, last, keep=2)
        assert (brief.pool, brief.code) == (decision.pool, decision.code)
        assert set(brief.verdicts) <= set(decision.verdicts)
        assert not brief.pool or brief.reason == decision.reason
        for level in LEVELS:
            other = structs.replace(request, wishes=structs.replace(wishes, preferred=level))
            granted = decide(self.layout, self.cordoned, self.ledger, other).pool is not None
            assert granted == (decision.pool is not None)
        if pool := decision.pool:
            assert pool.name not in self.cordoned
            usable = {verdict.pool for verdict in decision.verdicts if verdict.usable}
            listed = wishes.pools or ("*",)
            earlier = listed[: listed.index(pool.name if pool.name in listed else "*")]
            assert not usable & set(earlier)
            site = Site(ticket=f"example.com/cpus/{self.created}")
            self.put(Grant(request, pool.name, pool.cpus, site, decision.reason, decision.verdicts))

    @precondition(lambda self: len(self.ledger))
    @rule(data=st.data())
    def remove(self, data):
        self.release(data.draw(st.sampled_from(list(self.ledger))).id)

    @rule(pool=st.sampled_from(NAMES))
    def uncordon(self, pool):
        self.cordoned.discard(pool)

    @rule(pool=st.sampled_from(NAMES))
    def drain(self, pool):
        self.cordoned.add(pool)
        users = [grant for grant in self.ledger if grant.pool == pool]
        steps = plan_moves(self.layout, self.cordoned, self.ledger, users, leave=pool)
        assert sorted(step.before.id for step in steps) == sorted(grant.id for grant in users)
        for group in "gh":
            members = [step for step in steps if step.before.request.wishes.group == group]
            assert len({step.after and step.after.pool for step in members}) <= 1
        for step in steps:
            if step.after:
                assert step.after.pool not in self.cordoned
                self.put(step.after)

    @rule()
    def restart(self):
        restarted = Ledger()
        for grant in self.run_dir.read_grants(lambda error: pytest.fail(str(error))):
            restarted.put(grant)
        assert restarted == self.ledger == self.ledger.copy()

    @invariant()
    def promises_hold(self):
        grants = list(self.ledger)
        exclusive = CpuSet.union(grant.request.exclusive for grant in grants)
        counts = Counter(grant.pool for grant in grants)
        assert len(grants) <= 8
        for pool in self.layout.pools:
            users = [grant.request for grant in grants if grant.pool == pool.name]
            assert counts[pool.name] <= (pool.max_containers or 8)
            assert sum(user.budget for user in users) <= 100 * len(pool.cpus)
            if any(user.wishes.exclusive_pool for user in users):
                assert len({user.tenant for user in users}) == 1
        for grant in grants:
            assert grant.shared
            assert not grant.shared & exclusive
            if level := grant.request.wishes.required:
                domains = self.layout.machine.domains[level].values()
                assert any(grant.cpuset <= domain for domain in domains)

    def teardown(self):
        for grant in self.ledger:
            self.release(grant.id)
        left = [path.name for path in self.root.rglob("*") if path.is_file()]
        shutil.rmtree(self.root)
        assert (self.ledger == Ledger(), left) == (True, ["lock"])


TestNode = Node.TestCase
