"""A fleet's reports and turns, through faults of the daemons, their clocks and the API server.

Each node has one container, on exclusive CPU 4. The policy gives it CPU 2 or CPU 3 as its pool.
"""

import math
from unittest import mock

import hypothesis
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from nodeplugin.apiserver import fleet
from nodeplugin.kubectl.cluster import Cluster
from tests.fleet import policy
from tests.standins.kubectl import run_plugin
from tests.standins.rig import cpuset
from tests.standins.simulation import Simulation

NAMES = "a", "b", "c"
NODES = st.sampled_from(NAMES)
ON_POOL, ON_BOTH = {2: "2,4", 3: "3-4"}, "2-4"
UNFIT = 999
CPUS = st.sampled_from([2, 3, 3, 2, UNFIT])
SECONDS = st.sampled_from([100, 3, 0, 40, 10])
MEND_SECONDS = 60  # for a daemon that runs to notice anything, a restore too
LAG_SECONDS = fleet.DEAD_SECONDS + 5  # how long a report can outlive its truth
LOST_TURN_SECONDS = 320  # for a turn that comes back to a node that has no use for one


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = Simulation(NAMES)
        self.api, self.nodes, self.apps = self.world.api, self.world.nodes, {}
        self.true_at = {}  # when each fact was last so
        self.troubled_at = dict.fromkeys(NAMES, 0.0)  # when each was last cut off, or selected
        self.restored_at, self.too_many = -math.inf, []
        self.out_of_turn = set()  # nodes that may finish a move whose turn was taken from them

    @initialize(allowed=st.sampled_from([1, 2]))
    def begin_with_a_policy_in_force(self, allowed):
        self.allowed = allowed
        self.put_policy(2)
        for name, node in self.nodes.items():
            self.label(name, True)
            node.start()
        self.world.wait(2)
        for name, node in self.nodes.items():
            self.apps[name] = node.rig.run(exclusive="4")
        self.world.before_cri_update = self.count_moves
        self.wait(5)
        self.backup = self.api.back_up()

    def teardown(self):
        self.world.close()

    # What is so

    def wanted_cpu(self):
        found = self.api.objects["sharedcpupolicies"].get("all")
        return found and found["spec"]["config"]["sharedCpus"]

    def is_selected(self, name):
        return self.wanted_cpu() and "on" in self.api.objects["nodes"][name]["metadata"]["labels"]

    def holders(self):
        leases = self.api.objects["leases"].items()
        return sorted(each["spec"]["holderIdentity"] for name, each in leases if "-turn-" in name)

    def moving(self):
        return {name for name, app in self.apps.items() if cpuset(app) == ON_BOTH}

    def count_moves(self, node, cpus):
        moving = self.moving() | {node.name} if str(cpus) == ON_BOTH else set()
        if len(moving - self.out_of_turn) > self.allowed:
            self.too_many.append(moving)
        self.note_facts()

    def note_facts(self):
        for name, node in self.nodes.items():
            self.true_at[name, cpuset(self.apps[name])] = self.world.now
            if node.runs and node.runtime_is_up:
                self.true_at[name, "ready"] = self.world.now
            if not node.runs or node.writes[0] != "taken" or self.is_selected(name):
                self.troubled_at[name] = self.world.now

    def wait(self, seconds):
        self.note_facts()
        self.world.wait(seconds)
        self.note_facts()

    def was_lately(self, name, fact):
        since = self.world.now - LAG_SECONDS
        mending = self.restored_at + MEND_SECONDS
        return max(self.true_at.get((name, fact), -math.inf), mending) >= since

    # The operator

    def put_policy(self, cpu, **spec):
        config = {"sharedCpus": cpu, "onChange": "move"}
        made = policy("all", config, {"on": "yes"}, maxUnavailable=self.allowed, **spec)
        self.api.put("sharedcpupolicies", made)

    def label(self, name, is_on):
        self.api.put(
            "nodes", {"metadata": {"name": name, "labels": {"on": "yes"} if is_on else {}}}
        )

    @rule(cpu=CPUS, then=SECONDS)
    def change_policy(self, cpu, then):
        self.put_policy(cpu)
        self.wait(then)

    @precondition(lambda self: self.wanted_cpu())
    @rule(remade_with=CPUS | st.none(), then=SECONDS)
    def delete_policy(self, remade_with, then):
        self.out_of_turn |= set(self.holders())
        self.api.delete("all", "sharedcpupolicies")
        if remade_with:
            self.put_policy(remade_with)
        self.wait(then)

    @rule(name=NODES, then=SECONDS)
    def select_or_drop_node(self, name, then):
        self.out_of_turn |= {name} & set(self.holders())
        self.label(name, not self.api.objects["nodes"][name]["metadata"]["labels"])
        self.wait(then)

    @rule()
    def back_up(self):
        self.backup = self.api.back_up()

    @rule(only_reports=st.booleans(), then=SECONDS)
    def restore(self, only_reports, then):
        if only_reports:
            for older in self.backup[0]["sharedcpunodes"].values():
                self.api.put("sharedcpunodes", older)
        else:
            self.out_of_turn |= set(self.holders())
            self.api.restore(self.backup)
        self.restored_at = self.world.now
        self.wait(then)

    # Faults

    @rule(name=NODES, how=st.sampled_from(["pause", "kill", "restart"]), then=SECONDS)
    def stop_daemon(self, name, how, then):
        node = self.nodes[name]
        if how == "pause":
            node.is_paused = not node.is_paused
        else:
            node.kill() if how == "kill" else node.start()
        self.wait(then)

    @rule(name=NODES, cpu=CPUS, then=SECONDS)
    def remake_policy_behind_a_daemons_back(self, name, cpu, then):
        """Make the policy anew, and edit it until its generation is the same as before."""
        self.nodes[name].is_paused = True
        if old := self.api.objects["sharedcpupolicies"].get("all"):
            self.delete_policy(None, 0)
            for number in range(old["metadata"]["generation"]):
                self.put_policy(cpu, priority=number)
        self.wait(then)

    @rule(name=NODES, then=SECONDS)
    def stop_or_start_runtime(self, name, then):
        self.nodes[name].is_paused = False
        self.nodes[name].set_runtime(not self.nodes[name].runtime_is_up)
        self.wait(then)

    @rule(names=st.sets(NODES, min_size=1), cpu=CPUS, then=SECONDS)
    def fail_moves(self, names, cpu, then):
        for name in names:
            self.nodes[name].moves_fail = True
        self.change_policy(cpu, then)

    @rule(name=NODES, seconds=st.sampled_from([8 * 3600, -100]))
    def set_clock(self, name, seconds):
        self.nodes[name].clock_ahead = seconds

    @rule(
        name=NODES,
        fate=st.sampled_from(["refused", "lost", "unanswered"]),
        words=st.sampled_from(["/status", "/leases", ""]),
        then=SECONDS,
    )
    def spoil_writes_and_give_news(self, name, fate, words, then):
        self.nodes[name].writes = fate, words
        self.stop_or_start_runtime(name, then)

    @rule(name=NODES)
    def silence_connections(self, name):
        self.nodes[name].silence()
        self.troubled_at[name] = self.world.now

    @rule()
    def mend_everything(self):
        """End every fault. Each report is then right in a minute, and the rollout ends."""
        for node in self.nodes.values():
            node.is_paused, node.moves_fail, node.writes = False, False, ("taken", "")
            node.set_runtime(True)
            if not node.daemon:
                node.start()
        self.wait(MEND_SECONDS)
        assert set(self.shown_ready()) == set(NAMES), "a report is still wrong"
        if self.holders():
            self.wait(LOST_TURN_SECONDS + MEND_SECONDS)
        self.wait(30)
        assert (self.holders(), self.moving()) == ([], set())
        self.out_of_turn.clear()
        for each in run_plugin(self.api, "pods --json").json()["containers"]:
            assert ON_POOL[int(each["shared"])] == cpuset(self.apps[each["node"]]), "a wrong pool"
        states = {each["state"] for each in self.rollout()["nodes"]}
        assert states <= {"failed" if self.wanted_cpu() == UNFIT else "done"}

    # What the reports say

    def shown_ready(self):
        nodes = run_plugin(self.api, "status --json").json()["nodes"]
        return [each["name"] for each in nodes if each["alive"] and not each["reason"]]

    def rollout(self):
        if not self.wanted_cpu():
            return {"nodes": []}
        with mock.patch.object(Cluster, "looks", lambda _: [None]):  # one look, and no waiting
            return run_plugin(self.api, "rollout all --json").json()

    @invariant()
    def no_node_is_shown_as_ready_that_is_not(self):
        for name in self.shown_ready():
            assert self.was_lately(name, "ready"), f"{name} is shown as ready"

    @invariant()
    def no_node_is_shown_as_done_that_is_not(self):
        report = self.rollout()
        assert {each["name"] for each in report["nodes"]} == set(filter(self.is_selected, NAMES))
        for name in (each["name"] for each in report["nodes"] if each["state"] == "done"):
            assert self.was_lately(name, ON_POOL.get(self.wanted_cpu())), f"{name} is shown as done"
        if "turns" in report:
            assert sorted(each["node"] for each in report["turns"]) == self.holders()

    @invariant()
    def a_node_that_the_policy_has_left_holds_no_turn(self):
        for name in self.holders():
            due = max(self.troubled_at[name], self.restored_at + LOST_TURN_SECONDS) + MEND_SECONDS
            assert self.world.now < due, f"{name} keeps its turn"

    @invariant()
    def no_more_nodes_move_than_allowed(self):
        assert (self.too_many, self.holders()[self.allowed :]) == ([], [])


TestFleet = Fleet.TestCase
# Shrinking a failure would take many minutes.
TestFleet.settings = settings(
    phases=[hypothesis.Phase.generate],
    max_examples=settings().max_examples // 2,
    stateful_step_count=15,
)
