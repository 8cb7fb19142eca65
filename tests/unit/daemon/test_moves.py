"""Cordon, drain, apply, reload and hotplug. numa0 is 2-3 and numa1 is 10-11."""

import asyncio
import errno
import json
import shutil
import stat
from types import SimpleNamespace
from unittest import mock

import pytest

from nodeplugin.daemon.state import kubelet_view
from nodeplugin.daemon.state.changes import Changes
from nodeplugin.daemon.state.readiness import Runtime
from nodeplugin.errors import OperationError
from nodeplugin.host.repin import repin, repinned_mask
from nodeplugin.host.threads import kernel_keeps_pinning
from nodeplugin.names import BUDGET_RESOURCE
from nodeplugin.placement.grant import Grant, Request, Site
from tests.machines import TWO_POOLS, cpus, write
from tests.standins.preludes import MOVE_STEPS, QUICK_MOVE_RETRIES, kernel, kill_in_a_move
from tests.standins.rig import cpuset, eventually
from tests.standins.runtime import RefusedError


@pytest.fixture
def prelude(rig):
    return kernel("6.12.0") + kill_in_a_move(rig.root / "trap")


def test_a_cordon_diverts_newcomers_and_outlasts_a_reboot(rig, command):
    old = rig.start(TWO_POOLS).run(rig.pod(group="du"), "4")
    assert stat.S_IMODE((rig.run_dir / "control.sock").stat().st_mode) == 0o600
    assert command("cordon", "numa0")[0] == 0
    assert cpuset(rig.run(rig.pod(group="du"), "5")) == "5,10-11"
    assert (cpuset(old), list(rig.problems())) == ("2-4", ["group_split"])
    code, _, err = command("cordon", "numa7")
    assert (code, err) == (2, 'nodeplugin: no pool "numa7" among numa0, numa1\n')
    command("cordon", "numa1")
    rig.kill()
    assert command("uncordon", "numa1")[0] == 1
    rig.reboot()
    pod = rig.pod()
    with pytest.raises(RefusedError, match="numa0: cordoned; numa1: cordoned"):
        rig.run(pod)
    assert {ticket.health for ticket in rig.tickets()} == {"Healthy"}
    assert json.loads(command("uncordon", "numa1", "--json")[1])["cordoned"] is False
    assert cpuset(rig.run(pod)) == "4-5,10-11"


def test_a_cordon_that_cannot_be_saved_is_not_acknowledged(rig, command):
    rig.start(TWO_POOLS)
    eventually(lambda: (rig.state_dir / "configs.json").exists())
    shutil.rmtree(rig.state_dir)
    write(rig.state_dir, "a file, where a directory should be")
    code, _, err = command("cordon", "numa0")
    assert (code, str(rig.state_dir) in err) == (1, True)
    assert cpuset(rig.run()) == "2-5"
    eventually(lambda: "state_not_saved" in rig.problems())


def test_a_key_returns_to_its_pool_after_a_reboot(rig):
    rig.start({"pools": [{"name": "a", "cpus": 2}, {"name": "b", "cpus": 3}]})
    rig.run(rig.pod(sticky_key="du", pool="b"))
    eventually(lambda: (rig.state_dir / "history.json").exists())
    rig.reboot()
    assert cpuset(rig.run(rig.pod(sticky_key="du"))) == "3-5"


def test_the_wait_for_a_first_choice_ends_and_the_run_does_not(rig):
    pod = rig.start(TWO_POOLS).pod(pool="numa1,*", fallback_after="500ms")
    rig.call("cordon", pool="numa1")
    with pytest.raises(RefusedError, match=r"waiting up to 0\.5s"):
        rig.run(pod)
    eventually(lambda: rig.status()["waiting"][0]["waitedSeconds"] > 0.5)
    app = rig.run(pod)
    rig.call("uncordon", pool="numa1")
    assert (rig.call("apply")["moved"], cpuset(app), rig.status()["waiting"]) == ([], "2-5", [])


def test_a_drain_widens_first_and_names_what_stays(rig, command, prelude):
    rig.start(TWO_POOLS, prelude=prelude)
    app, tied = rig.run(rig.pod("free")), rig.run(rig.pod("tied", required_topology="numa"), "6")
    code, out, err = command("drain", "numa0", "--dry-run")
    assert (code, out) == (1, "ran/free/app would move from numa0 (2-3) to numa1 (10-11)\n")
    assert not rig.status()["pools"][0]["cordoned"]
    told = []
    rig.before_cri_update = lambda *_: told.append(rig.files(app)["shared"])
    code, out, err = command("drain", "numa0", "--grace", "0.1")
    assert (code, "widened to 2-5,10-11" in out) == (1, True)
    assert "ran/tied/app stays on numa0 (2-3): " in err
    assert "numa1: not on the same NUMA node as CPU 6, as required-topology demands" in err
    assert (rig.runtime.history[app.id], told) == (
        ["2-5", "2-5,10-11", "4-5,10-11"],
        ["2-3", "10-11"],
    )
    assert (rig.files(app)["pool"], rig.runtime.history[tied.id]) == ("numa1", ["2-3,6"])
    rig.runtime.update(app, "2-5")  # CRI-O puts the pool from the variable back in each request
    assert cpuset(app) == "4-5,10-11"


def test_a_group_is_turned_back_when_one_member_cannot_be_widened(rig, prelude):
    rig.start(TWO_POOLS, prelude=prelude)
    first, second = (rig.run(rig.pod(name, group="du"), cpu) for name, cpu in ("a4", "b5"))

    def fail(container_id, _cpus):
        if container_id == second.id:
            raise RuntimeError("no such luck")

    rig.before_cri_update = fail
    report = rig.call("drain", pool="numa0", grace=0)
    assert (report["moved"], len(report["stuck"])) == ([], 2)
    assert "no such luck" in report["stuck"][1]["reason"]
    assert (cpuset(first), cpuset(second), rig.files(first)["pool"]) == ("2-4", "2-3,5", "numa0")
    assert {(c["state"], c["pool"]) for c in rig.status()["containers"]} == {("bound", "numa0")}


@pytest.mark.parametrize("child", ["exec", "container/exec"], ids=["runc", "crun"])
def test_a_move_that_would_break_crios_execs_needs_force(rig, prelude, child):
    rig.runtime.name = "cri-o"
    rig.start(TWO_POOLS, prelude=prelude)
    tied, peer = (rig.run(rig.pod(name, group="du"), cpu) for name, cpu in ("a4", "b5"))
    free = rig.run(rig.pod("c"), "6")
    for app, cpu in ((tied, "2"), (free, "6")):
        write(rig.runtime.cgroup(app) / child / "cpuset.cpus", cpu)
    for dry_run in (True, False):
        report = rig.call("drain", pool="numa0", grace=0, dry_run=dry_run)
        [own, others] = (each["reason"] for each in report["stuck"])
        assert "CRI-O starts its execs on CPU 2" in own
        assert (others, len(report["moved"])) == ("another member of its group cannot move", 1)
    assert [cpuset(app) for app in (tied, peer, free)] == ["2-4", "2-3,5", "6,10-11"]
    assert rig.call("drain", pool="numa0", grace=0, force=True)["stuck"] == []
    assert cpuset(tied) == "4,10-11"
    rig.wait_logged("its execs will fail until it restarts, as CRI-O starts them on CPU 2")


def test_a_cgroup_called_exec_holds_nothing_back_under_containerd(rig, prelude):
    app = rig.start(TWO_POOLS, prelude=prelude).run()
    write(rig.runtime.cgroup(app) / "exec/cpuset.cpus", "2")
    assert (rig.call("drain", pool="numa0", grace=0)["stuck"], cpuset(app)) == ([], "4-5,10-11")


def test_a_move_that_cannot_narrow_shows_as_pending_until_it_can(rig, prelude):
    """Scenario 18."""
    app = rig.start(TWO_POOLS, prelude=prelude).run()

    def fail(_id, wanted):
        if wanted == "4-5,10-11":
            raise RuntimeError("busy")

    rig.before_cri_update = fail
    assert "will be tried again" in rig.call("drain", pool="numa0", grace=0)["stuck"][0]["reason"]
    # The problem shows after the first retry, which comes at once.
    eventually(lambda: "move_pending" in rig.problems())
    assert (cpuset(app), rig.status()["containers"][0]["state"]) == ("2-5,10-11", "moving")
    rig.before_cri_update = lambda *_: None
    eventually(lambda: cpuset(app) == "4-5,10-11" and not rig.problems())


def test_a_move_that_keeps_failing_is_reported_once_and_until_it_is_not_needed(rig, prelude):
    app = rig.start(
        {"sharedCpus": "2", "onChange": "move"}, prelude=prelude + QUICK_MOVE_RETRIES
    ).run()
    tries = []

    def fail(*update):
        tries.append(update)
        raise RuntimeError("no such task")

    rig.before_cri_update = fail
    rig.reload({"sharedCpus": "3", "onChange": "move"})
    eventually(lambda: len(tries) > 5)
    rig.wait_problem("move_pending", "no such task")
    rig.wait_logged("cannot move: ")
    assert [rig.log().count(text) for text in ("was undone: ", "cannot move: ")] == [1, 1]
    rig.reload({"sharedCpus": "2", "onChange": "move"})
    eventually(lambda: not rig.problems())
    assert rig.runtime.history[app.id] == ["2,4-5"]


@pytest.mark.parametrize("step", MOVE_STEPS)
def test_a_move_is_finished_after_kill_9(rig, prelude, step):
    app = rig.start(TWO_POOLS, prelude=prelude).run()
    write(rig.root / "trap", step)
    with pytest.raises(OperationError, match="stopped before it answered"):
        rig.call("drain", pool="numa0", grace=0)
    rig.restart(prelude=prelude)
    eventually(lambda: rig.status()["containers"][0]["state"] == "bound" and "2" not in cpuset(app))
    assert rig.runtime.history[app.id] == ["2-5", "2-5,10-11", "4-5,10-11"]
    assert rig.files(app) == {"shared": "10-11", "exclusive": "4-5", "pool": "numa1"}


def test_an_old_kernel_takes_force(rig, command):
    app = rig.start(TWO_POOLS, prelude=kernel("5.14.0-427.el9.x86_64")).run()
    code, _, err = command("drain", "numa0")
    assert (code, "--force" in err, cpuset(app)) == (1, True, "2-5")
    assert command("drain", "numa0", "--force", "--grace=0")[0] == 0
    assert cpuset(app) == "4-5,10-11"
    assert [kernel_keeps_pinning(r) for r in ("6.1.99", "6.2", "6.10.1", "7.0")] == [0, 1, 1, 1]


def test_a_reload_serves_newcomers_at_once_and_the_rest_on_apply(rig, command, prelude):
    app = rig.start(TWO_POOLS, prelude=prelude).run()
    for config, want in (
        ({"sharedCpus": "1-3,10", "splitBy": "numa"}, "1-5"),
        ({"sharedCpus": "3,10", "splitBy": "numa"}, "3-5"),
        ({"pools": [{"name": "new", "cpus": "9"}]}, "4-5,9"),
    ):
        before = cpuset(app)
        rig.reload(config)
        assert "would move" in command("apply", "--dry-run")[1]
        assert (cpuset(app), list(rig.problems())) == (before, ["outdated"])
        assert command("apply", "--grace", "0s")[0] == 0
        assert (cpuset(app), rig.problems()) == (want, {})
    assert command("apply")[1] == "Nothing to move.\n"
    eventually(lambda: len(rig.tickets(BUDGET_RESOURCE)) == 100)

    rig.reload({"sharedCpus": "7"})
    assert 'reservedSystemCPUs: "0-3,7-11"' in rig.problems()["config"]
    assert (command("apply")[0], cpuset(rig.run(exclusive="6"))) == (1, "6,9")
    rig.reload({"sharedCpus": "2", "onChange": "move", "maxContainers": 9, "resources": ["a.b/c"]})
    eventually(lambda: cpuset(app) == "2,4-5" and rig.tickets("a.b/c"))
    assert len(rig.tickets()) == 256  # the tickets stay, as pods may hold any of them


def test_a_configmap_is_followed_through_its_swaps(rig):
    """Scenario 25."""

    def swap(version, text):
        write(rig.root / f"..{version}/config.yaml", text)
        (rig.root / "..next").symlink_to(f"..{version}")
        (rig.root / "..next").replace(rig.root / "..data")
        shutil.rmtree(rig.root / f"..{version - 1}", ignore_errors=True)

    def pool():
        return rig.status()["pools"][0]["cpus"]

    swap(0, "sharedCpus: 2-3")
    rig.config_file.unlink()
    rig.config_file.symlink_to("..data/config.yaml")
    rig.start()
    swap(1, "sharedCpus: 1-3")
    eventually(lambda: pool() == "1-3")
    swap(2, "sharedCpus: [")
    eventually(lambda: "config" in rig.problems())
    assert (pool(), rig.status()["ready"]) == ("1-3", True)
    swap(3, "sharedCpus: 3")
    eventually(lambda: pool() == "3" and not rig.problems())
    assert "cannot read" not in rig.log()


def test_offline_cpus_leave_their_pool_and_a_stranded_container_moves(rig, prelude):
    app = rig.start(TWO_POOLS, prelude=prelude).run()
    rig.set_online("0-2,4-15")
    eventually(lambda: cpuset(app) == "2,4-5")
    # An offline CPU in the config is bad input only until that config has served.
    rig.restart(prelude=prelude)
    assert "CPU 3 is offline" in rig.problems()["cpu_offline"]
    rig.set_online("0-1,4-15")
    eventually(lambda: cpuset(app) == "4-5,10-11" and rig.files(app)["pool"] == "numa1")
    rig.set_online("0-15")
    eventually(lambda: rig.status()["pools"][0]["cpus"] == "2-3")


@pytest.mark.parametrize(
    ("mask", "new", "want"),
    [
        ("4", "10-11", None),  # a poller
        ("2-5,10-11", "10-11", None),  # a thread that was never pinned
        ("10", "10-11", None),  # a thread that has moved itself
        ("2-3", "10-11", "10-11"),
        ("3", "10-11", "10-11"),
        ("2-5", "10-11", "4-5,10-11"),
        ("2-3", "1-3", "1-3"),
        ("3", "1-3", None),
        ("2", "3", "3"),
    ],
)
def test_which_threads_are_repinned(mask, new, want):
    found = repinned_mask(*(set(cpus(text)) for text in (mask, "4-5", "2-3", new)))
    assert found == (want and set(cpus(want)))


@pytest.mark.parametrize(("program", "looks"), [(["k3s-server", "server"], 1), (["sh"], 3)])
def test_a_kubelet_that_names_no_endpoint_is_not_looked_for_at_each_move(
    host, monkeypatch, program, looks
):
    host.process(*program, f"--kubelet-arg=root-dir={host.root}")
    find = mock.Mock(wraps=kubelet_view.find_kubelet)
    monkeypatch.setattr(kubelet_view, "find_kubelet", find)
    source = SimpleNamespace(kubelet_dir=host.root)
    view = kubelet_view.KubeletView(
        SimpleNamespace(cri_socket=None, source=source, procfs=host.proc), Changes()
    )

    async def three_moves():
        for _ in range(3):
            await view.cri_socket(Runtime("containerd", "2.0.5-k3s1"))

    asyncio.run(three_moves())
    assert find.call_count == looks


def test_the_runtime_is_reached_at_the_kubelets_endpoint(rig, host):
    flags = rig.flags()
    endpoint = f"--container-runtime-endpoint=unix://{rig.root}/cri.sock"
    host.process("kubelet", f"--root-dir={rig.kubelet.root}", endpoint)
    rig.flags = lambda: [flag for flag in flags if not flag.startswith("--cri-socket")]
    app = rig.start(TWO_POOLS, f"--procfs={host.proc}", prelude=kernel("6.12")).run()
    rig.call("drain", pool="numa0", grace=0)
    assert cpuset(app) == "4-5,10-11"


def test_a_thread_whose_mask_is_refused_keeps_no_other_on_the_old_pool():
    masks = {thread: {2} for thread in (11, 12, 13)}

    def pin(thread, mask):
        if thread == 12:
            raise OSError(errno.EBUSY, "Device or resource busy")
        masks[thread] = mask

    request = Request("c", "ran", "du", "uid", "app", cpus("4"))
    grant = Grant(request, "new", cpus("10"), Site(cgroup="/c"), leaving=cpus("2"))
    with (
        mock.patch.multiple("nodeplugin.host.threads", pin=pin, affinity=masks.get),
        pytest.raises(
            OperationError, match=r"pin thread 12 \(Device or resource busy\) to CPUs 10"
        ),
    ):
        repin(SimpleNamespace(threads_below=lambda _: list(masks)), grant)
    assert masks == {11: {10}, 12: {2}, 13: {10}}
