"""A daemon that has served can always start again, and no background error ends it."""

import contextlib
import json
import resource
import shutil
import signal
import socket

import pytest

from nodeplugin.errors import OperationError
from tests.machines import TWO_POOLS, build_machine, write, write_sysfs
from tests.standins.preludes import FEW_OPEN_FILES, failing_drift_check, kernel
from tests.standins.rig import RESOURCE, cpuset, eventually
from tests.standins.runtime import RefusedError


@pytest.mark.parametrize("lost", ["nothing", "state", "run"])
def test_it_starts_when_the_systems_cpus_have_gone_offline(rig, lost):
    app = rig.start({"sharedCpus": "2,10", "reservedCpus": "0,8"}).run()
    rig.wait_remembered("0,8")
    rig.kill()
    rig.set_online("0-7")
    if lost != "nothing":  # as after an upgrade from the first release, or a reboot
        shutil.rmtree(rig.root / lost)
    rig.restart()
    eventually(lambda: cpuset(app) == "2,4-5")
    assert "CPU 8 of reservedCpus is offline" in rig.problems()["cpu_offline"]
    assert "config" not in rig.problems()


@pytest.mark.parametrize(
    "bad",
    ["sharedCpu: 3", 'sharedCpus: "\\U00110000"', f"%YAML 1.{'1' * 5000}\n---", None],
    ids=["misspelt", "escape", "directive", "removed"],
)
def test_the_last_good_config_serves_through_a_restart_and_a_reboot(rig, cli, bad):
    rig.start().reload({"sharedCpus": "1-3"})
    rig.wait_remembered("1-3")
    if bad:
        rig.reload(bad)
    else:
        rig.config_file.unlink()
    for again in (rig.restart, rig.reboot):
        again()
        assert "the last good config stays in force" in rig.problems()["config"]
        assert cpuset(rig.run()) == "1-5"
    paths = ("--sysfs", rig.sysfs, "--procfs", rig.root, "--kubelet-dir", rig.root)
    code, out, _ = cli(
        "doctor", *paths, "--nri-socket", rig.root / "x", "--run-dir", rig.run_dir, "--json"
    )
    errors = [each["code"] for each in json.loads(out)["findings"] if each["severity"] == "error"]
    assert (code, "config-invalid" in errors) == (1, True)
    rig.reload({"sharedCpus": "3"})
    assert "config" not in rig.problems()


def test_another_sources_good_config_is_not_taken(rig):
    rig.start()
    rig.wait_remembered("2-3")
    rig.kill()
    rig.config_file = write(rig.root / "other.yaml", "sharedCpu: 3")
    assert rig.spawn().wait(20) == 2


def test_a_config_that_the_kubelet_rules_out_is_not_served_after_a_restart_either(rig):
    app = rig.start().run()
    rig.wait_remembered("2-3")
    rig.reload({"sharedCpus": "7", "onChange": "move"})
    rig.restart(prelude=kernel("6.12"))
    rig.wait_problem("config", "reservedSystemCPUs")
    assert (rig.runtime.history[app.id], cpuset(rig.run(exclusive="6"))) == (["2-5"], "2-3,6")


def restart_with_no_kubelet(rig, shared_cpus):
    rig.start()
    rig.wait_remembered("2-3")
    rig.kubelet.stop()
    rig.kill()
    rig.configure({"sharedCpus": shared_cpus})
    rig.spawn()
    rig.runtime.accept()
    eventually(lambda: rig.status().get("runtime", {}).get("connected"))


@pytest.mark.parametrize(("changed", "want"), [("7", "2-3,6"), ("2-3,10", "2-3,6,10")])
def test_new_shared_cpus_go_to_nobody_before_the_kubelet_has_had_its_say(rig, changed, want):
    restart_with_no_kubelet(rig, changed)
    with pytest.raises(RefusedError, match=f"shared CPU {changed.rpartition(',')[2]} is new"):
        rig.run(exclusive="6")
    rig.kubelet.start()
    rig.wait_ready()
    assert cpuset(rig.run(exclusive="6")) == want


def test_cpus_that_have_served_need_no_kubelet(rig):
    restart_with_no_kubelet(rig, "3")
    assert cpuset(rig.run(exclusive="6")) == "3,6"


@pytest.mark.parametrize(
    ("split", "online", "pool"), [("l3", "0-7,9-15", "l3-8"), ("socket", "0-3,8-15", "socket2")]
)
def test_a_pool_keeps_its_name_and_cordon_when_other_cpus_go_offline(rig, split, online, pool):
    write_sysfs(rig.sysfs, build_machine(sockets=4, cores=4))
    rig.start({"sharedCpus": "2,10", "splitBy": split}).call("cordon", pool=pool)
    rig.wait_remembered(pool)
    rig.kill()
    rig.set_online(online)
    rig.reboot()
    assert [(p["name"], p["cordoned"]) for p in rig.status()["pools"]][1:] == [(pool, True)]


def test_pools_are_named_afresh_on_other_hardware(rig):
    rig.start({"sharedCpus": "2,10", "splitBy": "numa"})
    rig.wait_remembered("numa1")
    rig.kill()
    write_sysfs(rig.sysfs, build_machine(nodes=2, cores=4))
    rig.reboot()
    assert [pool["name"] for pool in rig.status()["pools"]] == ["numa0", "numa2"]


def test_files_of_a_newer_release_are_reported_and_never_touched(rig):
    app = rig.start(TWO_POOLS).run()
    rig.call("cordon", pool="numa1")
    eventually(lambda: (rig.state_dir / "history.json").exists())
    rig.kill()
    files = [*rig.state_dir.glob("*.json"), *rig.run_dir.rglob("*.json")]
    for file in files:
        file.write_text('{"version": 2}')
    assert (rig.restart(), next(iter(rig.problems()))) == ([], "newer_file")
    assert [each["id"] for each in rig.status()["containers"]] == [app.id]
    with pytest.raises(OperationError, match=r"cordons\.json has format version 2"):
        rig.call("cordon", pool="numa0")
    rig.runtime.stop(rig.run(exclusive="6"))
    rig.runtime.event("StopPodSandbox", app)
    rig.daemon.terminate()
    assert rig.daemon.wait(10) == 0
    assert [file.read_text() for file in files] == ['{"version": 2}'] * 8
    assert not list(rig.root.rglob("*.damaged"))


def test_silent_clients_cannot_use_up_its_files(rig):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    rig.start(prelude=FEW_OPEN_FILES)
    with contextlib.ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(
                f"{rig.run_dir}/control.sock"
            )
        assert rig.kubelet.plugins[RESOURCE].gate("0") is None
        assert (cpuset(rig.run()), rig.status()["ready"], rig.problems()) == ("2-5", True, {})


def test_a_background_job_that_fails_is_reported_and_goes_on(rig):
    broken = rig.root / "broken"
    app = rig.start(prelude=failing_drift_check(broken)).run()
    write(broken, "")
    rig.wait_problem("background", "Too many open files")
    file = write(rig.runtime.cgroup(app) / "cpuset.cpus", "4-5")
    broken.unlink()
    eventually(lambda: file.read_text() == "2-5\n" and not rig.problems())


@pytest.mark.parametrize("part", [".", "grants", "lock", "control.sock"])
def test_a_removed_run_directory_is_mended(rig, part):
    app = rig.start().run()
    before = sorted(rig.run_dir.rglob("*"))
    rig.remove(rig.run_dir / part)
    eventually(lambda: sorted(rig.run_dir.rglob("*")) == before and rig.status().get("ready"))
    first = rig.stand_by()
    first.kill()
    assert (rig.runtime.accept(), rig.files(app)["shared"]) == ([], "2-3")


def test_it_stops_when_another_daemon_has_a_new_lock(rig):
    first = rig.start().daemon
    first.send_signal(signal.SIGSTOP)
    rig.remove(rig.run_dir)
    rig.spawn()
    rig.runtime.accept()
    eventually(lambda: rig.status())
    first.send_signal(signal.SIGCONT)
    assert first.wait(15) == 1
    assert "another daemon has it now" in rig.log()
    eventually(lambda: rig.status().get("ready"), 30)


def test_it_starts_whatever_lies_in_its_directories(rig):
    app = rig.start().run()
    rig.kill()
    for name in ("grants/.half.json.new", "grants/other.json", "moves/x.json"):
        (rig.run_dir / name).mkdir()
    (rig.run_dir / "control.sock").unlink()
    write(rig.run_dir / "control.sock", "no socket")
    assert (rig.restart(), rig.status()["containers"][0]["id"]) == ([], app.id)
