"""Pools that are kept for some namespaces, and the config's budgets."""

import json

import pytest

from testbed import pod
from tests.claims import capacity, selector
from tests.machines import write
from tests.standins.preludes import kernel
from tests.standins.rig import cpuset, eventually
from tests.standins.runtime import RefusedError

KEPT = {
    "pools": [
        {"name": "common", "cpus": "2"},
        {"name": "radio", "cpus": "3", "namespaces": ["ran", "ran-test"]},
    ]
}


def stranger(rig, **wishes):
    made = rig.pod(**wishes)
    made.namespace = "web"
    return made


def budgets(rig):
    return [each["budget"] for each in rig.status()["containers"]]


def test_a_kept_pool_draws_its_own_and_takes_no_other_not_even_in_a_drain(rig, cli):
    rig.start(KEPT, prelude=kernel("6.12"))
    assert [cpuset(rig.run(exclusive=cpu)) for cpu in "45"] == ["3-4", "3,5"]
    assert cpuset(rig.run(stranger(rig), "6")) == "2,6"
    with pytest.raises(RefusedError, match="radio: kept for other namespaces"):
        rig.run(stranger(rig, pool="radio"), "7")
    assert "kept for other" in rig.call("drain", pool="common", grace=0)["stuck"][0]["reason"]
    assert "kept for ran, ran-test" in cli("status", "--run-dir", rig.run_dir)[1]


def test_it_stays_kept_when_a_restart_finds_the_config_broken(rig):
    rig.start(KEPT | {"maxBudget": 30})
    eventually(lambda: (rig.state_dir / "configs.json").exists())
    rig.configure("pools: [")
    rig.restart()
    with pytest.raises(RefusedError, match="kept for other namespaces"):
        rig.run(stranger(rig, pool="radio"))
    rig.run()
    assert budgets(rig) == [30]


def test_strangers_in_a_pool_that_becomes_kept_stay_until_a_rebalance(rig):
    open_to_all = [{"name": each["name"], "cpus": each["cpus"]} for each in KEPT["pools"]]
    rig.start({"pools": open_to_all}, prelude=kernel("6.12")).call("cordon", pool="common")
    app = rig.run(stranger(rig), "4")
    rig.call("uncordon", pool="common")
    rig.reload(KEPT)
    assert (cpuset(app), list(rig.problems())) == ("3-4", ["misplaced"])
    rig.call("rebalance", grace=0)
    assert cpuset(app) == "2,4"


def test_its_seats_are_marked_and_a_seat_gets_no_stranger_in(rig, dra):
    dra.start(KEPT)
    eventually(lambda: len(dra.api.devices()) == 2)
    marks = {key: each["attributes"].get("kept") for key, each in dra.api.devices().items()}
    assert marks == {"common": None, "radio": {"bool": True}}
    cdi_id = dra.prepared("du", "radio", selectors=[selector("radio")])
    with pytest.raises(RefusedError, match="kept for other namespaces"):
        dra.run(cdi_id, stranger(rig))
    assert cpuset(dra.run(cdi_id)) == "3-4"


def test_naming_no_budget_gets_the_default_and_a_larger_one_is_refused(rig, cli):
    rig.start({"sharedCpus": "2-3"}).run(rig.pod("a-before"), "4")
    rig.reload({"sharedCpus": "2-3", "defaultBudget": "20%", "maxBudget": 50})
    rig.run(rig.pod("b"), "5")
    rig.run(rig.pod("c"), "6", budget=50)
    with pytest.raises(RefusedError, match="budget 51 is over the node's maxBudget 50"):
        rig.run(exclusive="7", budget=51)
    rig.restart()
    assert budgets(rig) == [0, 20, 50]
    rig.reload({"sharedCpus": "2-3", "defaultBudget": 131})
    file = write(rig.root / "pod.yaml", json.dumps(pod("du")))
    assert "130 left and 131 asked" in cli("explain", "-f", file, "--run-dir", rig.run_dir)[1]


def test_a_hidden_budget_is_corrected_no_further_than_the_largest(rig):
    rig.start({"sharedCpus": "2-3", "defaultBudget": 20, "maxBudget": 50})
    app = rig.container(owner := rig.pod())
    rig.list_pod(owner, app, [4, 5], budget=150)
    rig.runtime.create(app)
    eventually(lambda: budgets(rig) == [50])


def test_the_scheduler_learns_the_largest_and_a_seat_is_honoured_past_the_default(rig, dra):
    dra.api.consumable = True
    dra.start({"sharedCpus": "2", "maxBudget": 80})

    def listed():
        device = dra.api.devices().get("default", {"capacity": {}})
        policy = device["capacity"].get("percent", {}).get("requestPolicy", {})
        return capacity(device).get("percent"), policy.get("validRange", {}).get("max")

    eventually(lambda: listed() == ("100", "80"))
    dra.run(dra.prepared("du", "default", percent="0"))
    eventually(lambda: listed() == ("20", "20"))
    dra.run(dra.prepared("cu", "default", percent="0"), exclusive="5")
    assert budgets(rig) == [80, 80]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("{sharedCpus: 2, defaultBudget: 60, maxBudget: 50}", "60 is over maxBudget 50"),
        ("{sharedCpus: 2, maxBudget: 0.5}", '"0.5" must be a whole number'),
        ("pools: [{name: a, cpus: 2, namespaces: []}]", "remove the key to let all in"),
        ("pools: [{name: a, cpus: 2, namespaces: [Ran]}]", '"Ran" must be a name'),
    ],
)
def test_a_bad_value_is_named(rig, cli, config, words):
    rig.configure(config)
    code, _, err = cli("pools", "--config", rig.config_file, "--sysfs", rig.sysfs)
    assert (code, words in err) == (2, True)
