"""No command, plan or move holds up an NRI reply or another pool's rescue."""

import json
import select
import threading

import pytest

from nodeplugin.cli import client
from nodeplugin.placement.decide import KEPT_VERDICTS
from tests.machines import TWO_POOLS, build_machine, write_sysfs
from tests.standins.preludes import SHORT_CRI_TIMEOUT, kernel, slow_planning
from tests.standins.rig import cpuset, eventually
from tests.standins.runtime import RefusedError

THREE_POOLS = {"pools": [{"name": n, "cpus": c} for n, c in (("a", 1), ("b", 2), ("c", 3))]}


def test_creations_are_answered_in_the_middle_of_a_plan(rig):
    planning = rig.root / "planning"
    rig.start(TWO_POOLS, prelude=slow_planning(planning))
    for _ in range(30):
        rig.run(exclusive="4")
    with rig.begin("drain", pool="numa0", dry_run=True, force=True) as plan:
        eventually(planning.exists)
        rig.run(exclusive="6", mixed=False)
        assert select.select([plan], [], [], 0)[0] == []
        assert len(json.loads(plan.makefile().readlines()[-1])["result"]["moved"]) == 30


@pytest.mark.parametrize("restart", [False, True])
def test_a_rescue_does_not_wait_for_a_drain(rig, restart):
    rig.start(THREE_POOLS, prelude=kernel("6.12"))
    drained, stranded = rig.run(rig.pod(pool="a,b"), "4"), rig.run(rig.pod(pool="c,b"), "5")
    with rig.begin("drain", pool="a", grace=600):
        eventually(lambda: cpuset(drained) == "1-2,4")
        if restart:
            rig.restart(prelude=kernel("6.12"))
        rig.set_online("0-2,4-15")
        eventually(lambda: cpuset(stranded) == "2,5" and rig.files(stranded)["pool"] == "b")
        assert cpuset(drained) == "1-2,4"


def test_a_container_whose_new_pool_goes_offline_in_mid_move_gets_another(rig):
    app = rig.start(THREE_POOLS, prelude=kernel("6.12")).run(rig.pod(pool="a,b,c"), "4")
    with rig.begin("drain", pool="a", grace=600):
        eventually(lambda: cpuset(app) == "1-2,4")
        rig.set_online("0-1,3-15")
        eventually(lambda: cpuset(app) == "3-4", 30)
    assert "4" not in rig.runtime.history[app.id]


def test_two_drains_of_one_container_take_turns(rig):
    app = rig.start(THREE_POOLS, prelude=kernel("6.12")).run(rig.pod(pool="a,b,c"), "4")
    with rig.begin("drain", pool="a", grace=1):
        eventually(lambda: cpuset(app) == "1-2,4")
        assert len(rig.call("drain", pool="b", grace=0)["moved"]) == 1
    assert rig.runtime.history[app.id] == ["1,4", "1-2,4", "2,4", "2-4", "3-4"]


def test_a_runtime_that_hangs_is_named(rig, cli, monkeypatch):
    monkeypatch.setattr(client, "ANSWER_SECONDS", 1)
    rig.start(prelude=kernel("6.12") + SHORT_CRI_TIMEOUT)
    apps, calls, over = [rig.run(exclusive="4") for _ in range(5)], [], threading.Event()

    def hang(container_id, _):
        calls.append(container_id)
        over.wait(30)
        raise RuntimeError("too late")

    rig.before_cri_update = hang
    rig.configure({"sharedCpus": "1"})
    code, _, err = cli("apply", "--run-dir", rig.run_dir)
    over.set()
    assert (code, err.count("the runtime (containerd) at"), len(calls)) == (1, 5, 2)
    assert {cpuset(app) for app in apps} == {"2-4"}


def test_a_grant_does_not_grow_with_the_pools_and_explain_still_tells_of_each(rig):
    write_sysfs(rig.sysfs, build_machine(cores=128))
    rig.kubelet.allocatable = [4, 5]
    rig.start({"pools": [{"name": f"p{cpu}", "cpus": cpu} for cpu in range(56, 256)]})
    app = rig.run(rig.pod("du"))
    record = (rig.run_dir / f"grants/{app.id}.json").read_bytes()
    assert (len(json.loads(record)["grant"]["verdicts"]), len(record) < 4096) == (
        KEPT_VERDICTS,
        True,
    )
    [told] = rig.call("explain", namespace="ran", pod="du")["containers"]
    assert (len({v["pool"] for v in told["verdicts"]}), told["verdicts"][0]["pool"]) == (
        200,
        "p100",
    )
    with pytest.raises(RefusedError, match=r"; and 193 more\)$") as refusal:
        rig.run(rig.pod("cu", pool="elsewhere"))
    assert len(str(refusal.value)) < 500
    [told] = rig.call("explain", namespace="ran", pod="cu")["waiting"]
    assert len(told["verdicts"]) == 201
