"""DRA claims, between a stand-in kubelet, runtime and API server. tests/cluster has real ones."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nodeplugin import names
from nodeplugin.placement.seats import pool_key
from tests.claims import claim_pod, claim_template, selector
from tests.machines import TWO_POOLS, write
from tests.standins.preludes import (
    NO_API_CONNECTION_REUSE,
    SHORT_API_TIMEOUT,
    SHORT_PREPARE_TIMEOUT,
    kernel,
)
from tests.standins.rig import cpuset, eventually
from tests.standins.runtime import RefusedError

SMALL = {
    "pools": [
        {"name": "numa0", "cpus": "2-3", "maxContainers": 2},
        {"name": "numa1", "cpus": "10-11", "maxContainers": 2},
    ]
}


def expect_seats(dra, **seats):
    eventually(lambda: dra.api.seats() == seats)


def test_a_claim_from_its_seat_to_its_end(rig, dra):
    dra.start(TWO_POOLS)
    assert (dra.driver.info.name, dra.driver.info.type) == (names.DRIVER, "DRAPlugin")
    expect_seats(dra, numa0=list(range(128)), numa1=list(range(128)))
    [spec] = [each for each in dra.api.slices.values() if "numa1" in each["metadata"]["name"]]
    assert spec["metadata"]["ownerReferences"][0]["uid"] == "node-uid"
    assert spec["spec"]["devices"][0]["attributes"] == {
        "pool": {"string": "numa1"},
        "cpus": {"string": "10-11"},
        "l3": {"int": 8},
        "socket": {"int": 1},
        "resource.kubernetes.io/numaNode": {"int": 1},
        "dra.net/numaNode": {"int": 1},
    }
    cdi_id = dra.prepared("du", "numa0")
    assert cdi_id == dra.prepared("du", "numa0") == "nodeplugin.io/shared-cpus=uid-du"
    app = dra.container(cdi_id, rig.pod(guard="1h"), budget=20)
    assert not Path(app.mounts[0].source).exists()
    rig.runtime.run(app)
    assert rig.files(app) == {"shared": "2-3", "exclusive": "4", "pool": "numa0"}
    assert not list((rig.run_dir / "grants").iterdir())  # an older release would set it aside
    assert dra.restart() == []
    [told] = rig.status()["containers"]
    assert (told["claim"], told["budget"], told["guard"], cpuset(app)) == (
        "uid-du",
        20,
        True,
        "2-4",
    )
    rig.runtime.stop(app)
    assert not dra.driver.unprepare("du").error
    assert not dra.driver.unprepare("du").error
    assert [
        *rig.cdi_dir.iterdir(),
        *rig.run_dir.glob("claim*/*"),
        *rig.run_dir.glob("prepared/*"),
    ] == []
    time.sleep(0.5)
    assert [method for method, _ in dra.api.writes()] == ["TRY", "POST", "POST", "TRY"]


def test_seats_follow_floating_claims_tickets_cordons_reloads_and_offline_cpus(rig, dra):
    dra.start(SMALL)
    expect_seats(dra, numa0=[0, 1], numa1=[0, 1])
    assert cpuset(dra.run(dra.prepared("du", "numa0"), exclusive="12")) == "10-12"
    expect_seats(dra, numa0=[0, 1, 2], numa1=[0])
    rig.run(exclusive="13")
    expect_seats(dra, numa0=[0, 1, 2], numa1=[])
    rig.call("cordon", pool="numa0")
    expect_seats(dra, numa0=[], numa1=[])
    rig.reload({"pools": [SMALL["pools"][0], {"name": "Far_1", "cpus": "9", "maxContainers": 1}]})
    rig.call("uncordon", pool="numa0")
    far = pool_key("Far_1")
    expect_seats(dra, numa0=[0, 1, 2], **{far: [0]})
    pinned = dra.prepared("cu", far, selectors=[selector("Far_1")])
    assert cpuset(dra.run(pinned, exclusive="14")) == "9,14"
    rig.set_online("0-1,4-15")
    expect_seats(dra, numa0=[], **{far: [0]})


@pytest.mark.parametrize(
    "how",
    [
        {"selectors": [selector("numa1")]},
        {"deviceClassName": "somebody-elses"},
        {"constraints": [{"matchAttribute": "resource.kubernetes.io/numaNode"}]},
    ],
    ids=["selector", "class", "constraint"],
)
def test_a_pinned_claim_gets_its_seats_pool_and_stays_there(rig, dra, how):
    dra.start(TWO_POOLS, prelude=kernel("6.12"))
    assert cpuset(dra.run(dra.prepared("du", "numa1", **how), rig.pod(pool="numa0"))) == "4,10-11"
    assert "another NUMA node" in rig.problems()["far_pool"]
    dra.restart(prelude=kernel("6.12"))
    assert "evict its pod" in rig.call("drain", pool="numa1", grace=0)["stuck"][0]["reason"]


def test_a_floating_claim_is_drained_like_a_ticket(rig, dra):
    dra.start(TWO_POOLS, prelude=kernel("6.12"))
    app = dra.run(dra.prepared("du", "numa0", constraints=[{"requests": ["nic"]}]))
    rig.call("drain", pool="numa0", grace=0)
    assert (cpuset(app), rig.files(app)["pool"]) == ("4,10-11", "numa1")


def test_an_allocated_seat_is_honoured_past_a_cordon_and_a_limit_but_not_past_a_wish(rig, dra):
    dra.start(SMALL | {"maxContainers": 1})
    rig.run(exclusive="5")
    for pool in ("numa0", "numa1"):
        rig.call("cordon", pool=pool)
    cdi_id = dra.prepared("du", "numa1")
    with pytest.raises(RefusedError):
        dra.run(cdi_id, rig.pod(required_topology="numa"))
    assert cpuset(dra.run(cdi_id)) == "4,10-11"


def test_pods_that_share_a_claim_are_a_group_with_files_of_their_own(rig, dra):
    dra.start(TWO_POOLS)
    cdi_id = dra.prepared("cell", "numa0", shared=True)
    apps = [dra.run(cdi_id, exclusive=cpu) for cpu in ("12", "4")]
    assert [(rig.files(app)["pool"], rig.files(app)["exclusive"]) for app in apps] == [
        ("numa1", "12"),
        ("numa1", "4"),
    ]
    assert {each["group"] for each in rig.status()["containers"]} == {"claim:cell"}


def test_what_cannot_be_prepared_says_why(rig, dra):
    dra.start(TWO_POOLS).allocate("du", "numa0")
    assert "replaced by another" in dra.driver.prepare("du", "other").error
    assert "404" in dra.driver.prepare("absent").error
    assert "is no UID" in dra.driver.prepare("du", "../../x").error
    write(rig.cdi_dir, "a file")
    assert "--cdi-dir" in dra.driver.prepare("du").error


def test_nothing_is_published_or_prepared_where_cdi_is_off(rig, dra):
    dra.start(SMALL, prelude=SHORT_PREPARE_TIMEOUT).allocate("du", "numa0")
    expect_seats(dra, numa0=[0, 1], numa1=[0, 1])
    rig.cdi_is_on = False
    rig.runtime.listen()
    rig.runtime.accept()
    expect_seats(dra)
    rig.wait_problem("cdi", "enable_cdi = true")
    assert "CDI off" in dra.driver.prepare("du").error
    rig.wait_ready()
    assert cpuset(rig.run()) == "2-5"


def test_slices_that_vanish_are_made_again_however_the_watch_fares(rig, dra):
    dra.start(SMALL)
    for ending in ("goes on", None, {"type": "ERROR", "object": {"code": 410}}):
        expect_seats(dra, numa0=[0, 1], numa1=[0, 1])
        eventually(lambda: dra.api.watchers)
        if ending != "goes on":
            dra.api.send_to_watchers(ending)
        for name in list(dra.api.slices):
            dra.api.delete(name)
    expect_seats(dra, numa0=[0, 1], numa1=[0, 1])
    assert rig.problems() == {}


def test_a_slice_that_vanishes_before_its_creation_is_answered_is_made_again(dra):
    api, answer, vanished = dra.api, dra.api.answer, []

    def answer_late(method, path, query, body):
        reply = answer(method, path, query, body)
        if method == "POST" and not vanished:
            vanished.append(api.delete(body["metadata"]["name"]))
            time.sleep(0.3)
        return reply

    dra.start(SMALL)
    expect_seats(dra, numa0=[0, 1], numa1=[0, 1])
    api.answer = answer_late
    api.delete(next(iter(api.slices)))
    eventually(lambda: vanished)
    expect_seats(dra, numa0=[0, 1], numa1=[0, 1])


def test_a_prepared_claim_outlasts_the_run_directory_with_no_api_server(rig, dra):
    dra.start(SMALL).prepared("du", "numa0")
    [record] = rig.run_dir.glob("prepared/*.json")
    before, dra.api.refusal = record.read_text(), 403
    dra.restart(tickets=False)
    rig.remove(rig.run_dir)
    eventually(lambda: record.exists() and record.read_text() == before)


@pytest.mark.parametrize("fault", ["throttling", "refusing", "slow", "rotated", "no kubeconfig"])
def test_a_troubled_api_server_is_reported_and_stops_no_container(rig, dra, fault):
    api, kubeconfig = dra.api, dra.api.kubeconfig.read_text()
    prelude = SHORT_API_TIMEOUT
    if fault == "no kubeconfig":  # a connection that is still open does not need it
        prelude += NO_API_CONNECTION_REUSE
    dra.start(SMALL, prelude=prelude)
    app = dra.run(dra.prepared("du", "numa0"))
    expect_seats(dra, numa0=[0, 1], numa1=[0, 1])
    words = {"throttling": "429", "refusing": "403", "slow": "no answer in time", "rotated": "401"}
    api.refusal, api.hang = {"throttling": 429, "refusing": 403}.get(fault), fault == "slow"
    api.token, api.retry_after = (
        "second" if fault == "rotated" else "first",
        2 * (fault == "throttling"),
    )
    if fault == "no kubeconfig":
        api.kubeconfig.unlink()
    before = len(api.requests)
    assert cpuset(rig.run(exclusive="12")) == "10-12"
    assert rig.wait_problem("api", words.get(fault, "cannot read it")).isprintable()
    dra.allocate("cu", "numa0", seat=1)
    with ThreadPoolExecutor(1) as thread:
        preparing = thread.submit(dra.driver.prepare, "cu")
        time.sleep(1.5)
        assert len(api.requests) - before <= (3 if fault == "throttling" else 12)
        assert (rig.status()["ready"], cpuset(app), preparing.done()) == (True, "2-4", False)
        api.refusal, api.hang = None, False
        write(api.token_file, api.token)
        write(api.kubeconfig, kubeconfig)
        assert not preparing.result().error
    expect_seats(dra, numa0=[0, 1], numa1=[0])
    eventually(lambda: not rig.problems())


def test_a_client_certificate_is_read_again_as_it_rotates(rig, dra):
    config = json.loads(dra.api.kubeconfig.read_text())
    config["users"][0]["user"] = {"client-certificate": "current.pem", "client-key": "current.pem"}
    dra.api.kubeconfig.write_text(json.dumps(config))
    write(rig.root / "current.pem", dra.api.take_only_new_certificate())
    dra.start(SMALL)
    expect_seats(dra, numa0=[0, 1], numa1=[0, 1])
    rotated = dra.api.take_only_new_certificate()
    rig.call("cordon", pool="numa0")
    rig.wait_problem("api", "401")
    write(rig.root / "current.pem", rotated)
    expect_seats(dra, numa0=[], numa1=[0, 1])


def test_a_removed_run_directory_loses_no_claim(rig, dra):
    dra.start(SMALL)
    cdi_id = dra.prepared("du", "numa1", seat=5, selectors=[selector("numa1")])
    expect_seats(dra, numa0=[0, 1], numa1=[0, 5])
    rig.remove(rig.run_dir)
    eventually(
        lambda: (
            (rig.run_dir / "wait-for-nodeplugin").exists() and list(rig.run_dir.glob("prepared/*"))
        )
    )
    assert cpuset(dra.run(cdi_id)) == "4,10-11"


def test_without_api_access_it_loads_no_tls(rig):
    assert "libssl" not in Path(f"/proc/{rig.start().daemon.pid}/maps").read_text()


def test_explain_knows_claims(rig, dra, explain):
    def foresee(*documents):
        pod = explain(*documents)
        return " ".join(pod["faults"] + pod["unreadClaims"]) or [o["pool"] for o in pod["outcomes"]]

    floating, pinned = claim_template("t"), claim_template("t", "numa1")
    rig.start(TWO_POOLS)
    assert "serves no DRA claims" in foresee(floating, claim_pod("du", "t"))
    dra.restart()
    eventually(lambda: rig.status()["dra"])
    assert foresee(floating, claim_pod("du", "t")) == ["numa0", "numa1"]
    assert foresee(pinned, claim_pod("du", "t")) == ["numa1", "numa1"]
    assert "fractional" in foresee(floating, claim_pod("du", "t", cpu="500m"))
    assert "keep one" in foresee(floating, claim_pod("du", "t", mixed=True))
    assert foresee(claim_pod("du", "t")) == "pool"
