"""What DRA's feature gates add, against stand-ins. tests/long has the real scheduler."""

import time

import pytest

from nodeplugin import names
from tests.claims import capacity, claim_pod, claim_template
from tests.machines import TWO_POOLS
from tests.standins.rig import cpuset, eventually
from tests.standins.runtime import RefusedError

SMALL = {
    "pools": [
        {"name": "numa0", "cpus": "2-3", "maxContainers": 3},
        {"name": "numa1", "cpus": "10-11", "maxContainers": 3},
    ]
}


def expect(dra, **wanted):
    """Wait until the slices offer the wanted seats and percent for each pool."""

    def listed():
        found = dra.api.devices().items()
        return {key: tuple(capacity(each).values()) for key, each in found if "capacity" in each}

    eventually(lambda: listed() == {key: tuple(map(str, each)) for key, each in wanted.items()})


def test_capacity_follows_budgets_wherever_they_are_placed(rig, dra):
    dra.api.consumable = True
    dra.start(SMALL)
    expect(dra, numa0=(3, 200), numa1=(3, 200))
    dra.allocate("du", "numa0", percent="150")
    [device] = dra.driver.prepare("du").devices
    assert (device.device_name, device.share_id) == ("seats", "of-du")
    assert cpuset(dra.run(device.cdi_device_ids[0], exclusive="12")) == "10-12"
    expect(dra, numa0=(4, 350), numa1=(2, 50))
    rig.run(exclusive="13", budget=50)
    expect(dra, numa0=(4, 350), numa1=(1,))
    dra.restart()
    assert [(c["budget"], c["guard"]) for c in rig.status()["containers"] if c["claim"]] == [
        (150, True)
    ]
    rig.call("cordon", pool="numa0")
    expect(dra, numa1=(1,))


def test_an_amount_that_the_server_rewrites_is_not_written_again(rig, dra):
    dra.api.consumable = True
    rig.kubelet.allocatable = [12, 13]
    dra.start({"sharedCpus": "1-10"})
    expect(dra, default=(256, "1k"))
    time.sleep(0.5)
    assert [method for method, _ in dra.api.writes()] == ["TRY", "POST"]
    dra.run(dra.prepared("du", "default", percent="1k"), exclusive="12")
    assert rig.status()["containers"][0]["budget"] == 1000


def test_a_seated_budget_is_honoured_for_one_container_only(rig, dra):
    dra.api.consumable = True
    dra.start({"sharedCpus": "2"})
    # A ticket takes budget after the scheduler has counted it, before the claim's container comes.
    rig.run(exclusive="5", budget=80)
    cdi_id = dra.prepared("du", "default", percent="60", shared=True)
    with pytest.raises(RefusedError, match="keep one"):
        dra.run(cdi_id, budget=10)
    assert cpuset(dra.run(cdi_id)) == "2,4"
    with pytest.raises(RefusedError, match="out of budget"):
        dra.run(cdi_id, exclusive="6")


def test_the_seats_change_form_with_the_gate_and_count_the_claims_of_the_other_form(rig, dra):
    api = dra.api
    dra.start(SMALL).run(dra.prepared("du", "numa0"))
    eventually(lambda: api.seats() == {"numa0": [0, 1, 2], "numa1": [0, 1, 2]})
    api.consumable, api.refusal = True, 503  # the API server restarts with the gate on
    api.send_to_watchers(None)
    eventually(lambda: rig.problems().get("api"))
    api.refusal = None
    expect(dra, numa0=(2, 200), numa1=(3, 200))
    api.consumable = False
    rig.run(exclusive="12")
    eventually(lambda: api.seats() == {"numa0": [0, 1, 2], "numa1": [0, 1]})


def test_explain_knows_a_claims_budget(rig, dra, explain):
    def foresee(percent, **fields):
        pod = explain(claim_template("t", percent=percent), claim_pod("du", "t", **fields))
        return " ".join(pod["faults"]) or [outcome["pool"] for outcome in pod["outcomes"]]

    dra.start(TWO_POOLS)
    eventually(lambda: dra.api.slices and rig.status()["dra"])
    assert "DRAConsumableCapacity" in foresee(20)
    dra.api.consumable = True
    dra.restart()
    eventually(lambda: rig.status()["draBudgets"] and rig.status()["dra"])
    assert (foresee(200), foresee(201)) == (["numa0", "numa1"], [None, None])
    assert "keep one" in foresee(20, limits={names.BUDGET_RESOURCE: "5"})
