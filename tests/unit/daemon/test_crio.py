"""The daemon beside CRI-O's own feature for shared CPUs. Our pool is CPUs 2-3."""

import pytest

from nodeplugin.stubs import nri_pb2 as nri
from tests.standins.rig import cpuset, eventually, eventually_equal
from tests.standins.runtime import RefusedError, set_variable, variables

VARIABLE = "OPENSHIFT_SHARED_CPUS"
BEST_EFFORT = "/kubepods/besteffort/pod1"


@pytest.fixture
def crio(rig):
    rig.runtime.name, rig.runtime.version = "cri-o", "1.34.2"
    return rig


def annotated(rig, handler="", **options):
    pod = rig.pod(**options)
    pod.annotations["cpu-shared.crio.io/app"], pod.runtime_handler = "enable", handler
    return pod


def setting(rig, value, pod=None, cpus="0-1,6-15", shares=2):
    """Build a container that asks for no pool, and sets CRI-O's variable itself."""
    container = rig.container(pod or rig.pod(parent=BEST_EFFORT), cpus, mixed=False)
    container.linux.resources.cpu.shares.value = shares
    set_variable(container, VARIABLE, value)
    return container


def states(rig):
    return [each["state"] for each in rig.status()["containers"]]


@pytest.mark.parametrize(
    ("version", "handler", "hook_runs"),
    [
        ("1.34.0", "", False),
        ("1.36.1", "performance", True),
        ("1.33.13", "", True),
        ("1.27.8", "performance", False),
    ],
)
def test_one_of_the_two_serves_a_container_that_asks_both(crio, version, handler, hook_runs):
    crio.runtime.version, crio.runtime.crio_shared_cpus = version, "1" if hook_runs else ""
    app = crio.start().run(annotated(crio, handler))
    wanted = (["1,4-5"], ["cri-o"]) if hook_runs else (["2-5"], ["bound"])
    assert variables(app)["OPENSHIFT_ISOLATED_CPUS"] == "4-5"
    for _ in range(2):
        crio.runtime.update(app, "4-5")
        history = crio.runtime.history[app.id]
        assert (history[1:] if hook_runs else history, states(crio)) == wanted
        crio.restart()


def test_a_container_that_crio_was_expected_to_serve_gets_our_pool_if_it_did_not(crio):
    app = crio.start().run(annotated(crio, "performance"))
    eventually_equal(lambda: (cpuset(app), states(crio)), ("2-5", ["bound"]))


def test_our_variable_is_not_taken_for_crios_after_the_record_is_lost(crio):
    app = crio.start().run(annotated(crio))
    crio.kill()
    crio.remove(crio.run_dir / "grants")
    crio.restart()
    assert (cpuset(app), states(crio)) == ("2-5", ["bound"])


def test_a_container_stays_crios_after_an_upgrade_that_would_skip_the_hook(crio):
    crio.runtime.version, crio.runtime.crio_shared_cpus = "1.33.5", "1"
    app = crio.start().run(annotated(crio), mixed=False)
    crio.runtime.version = "1.34.2"
    assert crio.restart() == []
    crio.runtime.update(app, "4-5")
    assert (cpuset(app), states(crio)) == ("1,4-5", ["cri-o"])


def test_crios_container_is_left_alone_when_its_pod_is_not_listed(crio):
    crio.runtime.crio_shared_cpus = "1"
    app = crio.start().run(annotated(crio, "performance"), mixed=False)
    crio.runtime.pods.clear()
    assert (crio.restart(), cpuset(app)) == ([], "1,4-5")


def test_a_ticket_is_refused_where_neither_can_serve_it(crio):
    pod = annotated(crio.start(), "performance", parent="/kubepods/burstable/pod1")
    with pytest.raises(RefusedError, match="not Guaranteed"):
        crio.run(pod)


@pytest.mark.parametrize("value", ["4", "+4", "2-5"])
def test_the_variable_brings_a_new_container_no_cpu(crio, value):
    crio.start().run()
    app = crio.runtime.run(setting(crio, value))
    crio.kill()
    crio.runtime.update(app, "0-1,7-15")
    assert (variables(app)[VARIABLE], cpuset(app)) == ("", "0-1,7-15")


def test_the_variable_is_emptied_beside_a_narrowed_pool_and_beside_a_grant(crio):
    first = crio.start(None, "--no-openshift-variable").container()
    set_variable(first, VARIABLE, "7")
    crio.runtime.run(first)
    second = crio.runtime.run(setting(crio, "7", crio.pod(), "3", 1024))
    assert [variables(each)[VARIABLE] for each in (first, second)] == ["", ""]
    assert cpuset(first) == "2,4-5"


def test_a_container_without_the_variable_is_not_changed(crio):
    app = setting(crio.start(), "")
    app.env.extend([b"MY_OPENSHIFT_SHARED_CPUS=4", b"NOTE=OPENSHIFT_SHARED_CPUS=4"])
    assert crio.runtime.create(app) == nri.CreateReply()
    crio.runtime.start(app)
    crio.run()
    event = nri.Event(
        pod=crio.runtime.pods[app.pod_sandbox_id],
        container=app,
        requested={"cpu": {"cpus": "0-15"}},
    )
    assert (crio.runtime.call("UpdateContainer", event), crio.restart()) == (b"", [])


def test_crios_own_feature_overwrites_what_the_pod_has_set(crio):
    crio.runtime.crio_shared_cpus = "1"
    app = setting(crio.start(), "7", annotated(crio, "performance"), "4-5", 2048)
    crio.runtime.update(crio.runtime.run(app), "4-5")
    assert (variables(app)[VARIABLE], cpuset(app), states(crio)) == ("1", "1,4-5", ["cri-o"])


@pytest.mark.parametrize(
    ("value", "sent", "wanted"),
    [
        ("4", "0-1,7-15", "0-1,7-15"),
        ("6", "0-1,7-15", "0-1,7-15"),  # CPU 6 is for a container that is yet to be created
        ("+4", "0-1,7-15", "0-1,7-15"),
        ("4", "", "0-1,6-15"),  # a resize sends no cpuset
        ("0-15", "0-1,6-15", "0-1,6-15"),
    ],
)
def test_updates_are_mended_for_a_container_that_kept_the_variable(crio, value, sent, wanted):
    crio.start().run()
    # CRI-O's hook skips a BestEffort pod, so the annotation makes no difference.
    app = setting(crio, value, annotated(crio, "performance", parent=BEST_EFFORT))
    crio.runtime.slip_in(app)
    crio.runtime.update(app, sent)
    assert (cpuset(app), states(crio)) == (wanted, ["bound"])


def test_the_variable_neither_takes_a_pool_cpu_nor_costs_an_exclusive_one(crio):
    apps = setting(crio, "2", crio.pod(), "6", 1024), setting(crio, "7", crio.pod(), "7", 1024)
    for app in apps:
        crio.runtime.slip_in(app)
    mixed = crio.start().run()
    for app in apps:
        crio.runtime.update(app, quota=50_000)
    assert ([cpuset(each) for each in (*apps, mixed)], crio.problems()) == (["6", "7", "2-5"], {})


def test_a_cpu_that_was_added_while_the_daemon_was_down_is_taken_back(crio):
    crio.start().run()
    crio.kill()
    crio.runtime.slip_in(app := setting(crio, "4"))
    crio.runtime.update(app, "0-1,6-15")
    assert cpuset(app) == "0-1,4,6-15"
    crio.restart()
    eventually(lambda: cpuset(app) == "0-1,6-15")
    assert crio.restart() == []


@pytest.mark.parametrize(("version", "refused"), [("1.36.3", True), ("1.37.0", False)])
def test_a_containers_own_key_counts_only_where_crio_reads_it(crio, version, refused):
    crio.runtime.version = version
    pod = crio.start().pod()
    key = "cpu-load-balancing.crio.io"
    pod.annotations.update({key: "disable", f"{key}/app": "enable"})
    if refused:
        with pytest.raises(RefusedError, match="would isolate the shared pool"):
            crio.run(pod)
    else:
        assert cpuset(crio.run(pod)) == "2-5"
