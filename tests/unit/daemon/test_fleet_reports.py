"""What one daemon reports through faults that take minutes, on a simulated clock."""

import asyncio
import contextlib

import pytest

from nodeplugin.apiserver import fleet
from nodeplugin.daemon.fleet import health
from nodeplugin.daemon.state.problems import of_container
from tests.fleet import conditions, policy
from tests.machines import TWO_POOLS
from tests.standins.kubectl import run_plugin
from tests.standins.rig import cpuset
from tests.standins.runtime import RefusedError
from tests.standins.simulation import Simulation


@pytest.fixture
def world():
    with contextlib.closing(Simulation(["a"])) as made:
        made.api.put("sharedcpupolicies", policy("all", TWO_POOLS))
        made.nodes["a"].start()
        made.wait(10)
        yield made


@pytest.fixture
def node(world):
    return world.nodes["a"]


def status(world):
    return world.api.objects["sharedcpunodes"]["a"]["status"]


def shown(world):
    return run_plugin(world.api, "status --json").json()["nodes"][0]


def findings(world):
    found = run_plugin(world.api, "doctor --json").json()["findings"]
    return {each["code"]: each["message"] for each in found if each["code"] != "not-checked"}


def cordons(world):
    return [pool["name"] for pool in status(world)["pools"] if pool["cordonedBy"]]


def test_a_status_that_cannot_be_written_is_shown_as_stale(world, node):
    node.writes = "refused", "/status"
    node.set_runtime(False)
    world.wait(35)
    assert (shown(world)["state"], shown(world)["alive"]) == ("stale", False)
    assert "403" in findings(world)["report-stale"]
    node.writes = "taken", ""
    world.wait(35)
    assert shown(world)["state"] == "not ready"


def test_a_write_whose_answer_is_lost_is_not_left_standing(world, node):
    node.writes = "unanswered", "/status"
    node.set_runtime(False)
    world.wait(3)
    assert conditions(status(world))["Ready"] == "NotReady"
    node.writes = "taken", ""
    node.set_runtime(True)
    world.wait(15)
    assert shown(world)["state"] == "ready"


@pytest.mark.parametrize("is_told", [True, False])
def test_an_older_status_that_is_put_back_is_mended_within_a_minute(world, node, is_told):
    backup, older = world.api.back_up(), status(world)
    node.rig.run()
    world.wait(10)
    if is_told:
        world.api.change("sharedcpunodes", "a", status=older)
    else:
        world.api.restore(backup)
    assert status(world)["containerCount"] == 0
    world.wait(5 if is_told else 45)
    assert status(world)["containerCount"] == 1


def test_a_crd_that_lacks_the_newer_fields_causes_no_more_writes(world, node, monkeypatch):
    def put(resource, body, real=world.api.put):
        body.get("status", {}).pop("unlisted", None)
        return real(resource, body)

    monkeypatch.setattr(world.api, "put", put)
    node.rig.run()
    world.wait(10)
    before = len(world.api.events)
    world.wait(700)
    assert {event["of"] for event in world.api.events[before:]} == {"leases"}


def test_an_order_and_a_policy_come_through_a_proxy_that_stops_passing_watches_on(world, node):
    node.silence()
    world.api.change("sharedcpunodes", "a", spec={"cordon": ["numa1"]})
    world.api.change("sharedcpupolicies", "all", spec={"priority": 1})
    world.wait(45)
    assert (cordons(world), status(world)["config"]["offered"]) == (["numa1"], "all/2")


@pytest.mark.parametrize("is_down", [False, True])
def test_a_cordon_outlasts_its_object(world, node, is_down):
    world.api.change("sharedcpunodes", "a", spec={"cordon": ["numa1"]})
    world.wait(5)
    if is_down:
        node.kill()
    world.api.delete("a", "sharedcpunodes")
    if is_down:
        node.start()
    world.wait(10)
    spec = world.api.objects["sharedcpunodes"]["a"]["spec"]
    assert (spec["cordon"], cordons(world)) == (["numa1"], ["numa1"])


@pytest.mark.parametrize(("ahead", "words"), [(8 * 3600, "8 h ahead of"), (-100, "s behind")])
def test_a_nodes_clock_is_named_and_makes_it_neither_alive_nor_dead(world, node, ahead, words):
    node.clock_ahead = ahead
    world.wait(60)
    assert shown(world)["state"] == "ready"
    assert words in findings(world)["clock-off"]
    node.kill()
    world.wait(95)
    assert shown(world)["state"] == "dead"


def test_a_node_that_the_policy_leaves_gives_its_turn_back(world, node):
    app = node.rig.run(exclusive="4")
    node.moves_fail = True
    moving = {"sharedCpus": 3, "onChange": "move"}
    world.api.put("sharedcpupolicies", policy("all", moving))
    world.wait(20)
    said = run_plugin(world.api, "rollout all")
    assert (said.code, "it is the turn of a" in said.out) == (1, True)
    world.api.put("sharedcpupolicies", policy("all", moving, {"zone": "other"}))
    world.wait(10)
    assert list(world.api.objects["leases"]) == [fleet.heartbeat_name("a")]
    node.moves_fail = False
    world.api.put("sharedcpupolicies", policy("all", moving))
    world.wait(20)
    assert (cpuset(app), run_plugin(world.api, "rollout all").code) == ("3-4", 0)


def test_many_problems_of_pods_hide_neither_the_nodes_own_nor_another_kind(world, node):
    problems = node.daemon.parts.problems
    for number in range(70):
        problems.set("annotation", f"pod {number} has a typo", of_container(str(number)))
    problems.set("move_pending", "one cannot move", of_container("last"))
    world.api.put("sharedcpupolicies", policy("all", {"sharedCpus": 999}))
    world.wait(10)
    kinds = [each["kind"] for each in status(world)["problems"]]
    assert kinds == ["config", "annotation", "move_pending", *["annotation"] * 47]
    assert "CPU 999" in findings(world)["config-invalid"]
    assert findings(world)["report-cut"] == "its report leaves out 22 more problems"
    assert conditions(status(world))["Healthy"] == "Errors"


@pytest.mark.parametrize("count", [260, 600])  # the second is more than the queue of Events holds
def test_each_waiting_container_gets_one_event_however_often_it_is_tried(world, node, count):
    pods = [node.rig.pod(pool="absent", quota=None) for _ in range(count)]
    for _ in range(3):
        for pod in pods:
            with pytest.raises(RefusedError):
                node.rig.run(pod)
        world.wait(60)
    events = [each["object"] for each in world.api.events if each["of"] == "events"]
    assert sorted(each["involvedObject"]["uid"] for each in events) == sorted(p.uid for p in pods)
    assert f"{count - 100} more waiting containers" in run_plugin(world.api, "pods").out


def test_a_finding_has_an_age_and_goes_with_its_container(world, node, monkeypatch):
    app = node.rig.run(node.rig.pod("du"))
    found = {"verify": ("quota", "ran/du/app: it has a quota"), "doctor": ("swap", "see a/b/c")}
    monkeypatch.setattr(
        health,
        "_run",
        lambda command, _: [fleet.FindingStatus(found[command][0], "warning", found[command][1])],
    )
    job = node.daemon.parts.jobs["running doctor and verify"]
    checks = node.daemon.call(asyncio.create_task, job())
    world.wait(20)
    written = status(world)
    world.wait(700)
    assert status(world) is written
    assert "quota on a, first seen 11 min ago" in run_plugin(world.api, "doctor").out
    found["verify"] = found["doctor"]
    node.rig.runtime.stop(app)
    world.wait(0.5)
    assert (list(findings(world)), checks.done()) == (["swap"], False)
