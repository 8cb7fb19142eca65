"""`status`, `explain` and `doctor`, talking to a real daemon between stand-ins."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.machines import TWO_POOLS, write
from tests.standins.rig import eventually
from tests.standins.runtime import RefusedError


def flat(text):
    return " ".join(text.split())


def test_status_and_explain_tell_grants_and_refusals(rig, command):
    rig.start(TWO_POOLS).run(rig.pod("du", typo="x"), "12-13", budget=50)
    rig.call("cordon", pool="numa0")
    with pytest.raises(RefusedError):
        rig.run(rig.pod("cu", pool="numa0"), "4-5")
    rig.run(rig.pod("[red]\x1b[2J"), "14")

    code, out, _ = command("status")
    assert code == 0
    assert max(len(line) for line in out.splitlines() if str(rig.root) not in line) <= 80
    for text in (
        "Ready: connected to containerd",
        "numa0 2-3 0 of 256 0 of 200% cordoned",
        "numa1 10-11 2 of 256 50 of 200% open",
        "ran/du/app 12-13 numa1 10-11 bound, budget 50%",
        r"ran/[red]\x1b[2J/app 14",
        "Waiting: ran/cu/app",
        'Problem: ran/du/app: unknown annotation "nodeplugin.io/typo"',
    ):
        assert text in flat(out)
    assert json.loads(command("status", "--json")[1])["pools"] == rig.status()["pools"]

    granted = flat(command("explain", "ran/du")[1])
    assert "numa1 chosen on the same NUMA node as CPUs 12-13" in granted
    assert "numa0 usable not on the same NUMA node" in granted
    assert "nodeplugin.io/typo" in granted
    (refusal,) = json.loads(command("explain", "ran/cu", "--json")[1])["waiting"]
    assert {v["pool"]: v["reason"] for v in refusal["verdicts"]} == {
        "numa0": "cordoned",
        "numa1": "not listed in nodeplugin.io/pool",
    }
    assert "numa0 no cordoned" in flat(command("explain", "ran/cu")[1])
    code, _, err = command("explain", "du")
    assert code == 1
    assert 'no grant or refusal for pod "default/du"' in err
    assert command("explain", "a/b/c")[0] == 2


def test_doctor_takes_pools_and_problems_from_the_daemon(rig, command, tmp_path):
    def doctor():
        paths = ("--sysfs", rig.sysfs, "--procfs", tmp_path, "--kubelet-dir", tmp_path)
        report = json.loads(command("doctor", *paths, "--nri-socket", tmp_path / "x", "--json")[1])
        return report, {f["code"]: f["message"] for f in report["findings"]}

    rig.start(TWO_POOLS).run(rig.pod("du", typo="x"))
    report, findings = doctor()
    assert [pool["cpus"] for pool in report["pools"]] == ["2-3", "10-11"]
    assert "nodeplugin.io/typo" in findings["daemon-problem"]
    assert "nri" in report["passed"]
    rig.runtime.close()
    eventually(lambda: not rig.status()["ready"])
    assert {"daemon-unready", "nri-off"} <= set(doctor()[1])
    assert "Not ready: " in command("status")[1]
    rig.kill()
    assert "no daemon listens" in doctor()[1]["daemon-down"]


def test_verify_never_passes_what_it_cannot_see(rig, command):
    def verify():
        code, out, _ = command(
            "verify", "--cgroup-root", rig.root / "none", "--interval=1", "--json"
        )
        return code, [finding["code"] for finding in json.loads(out)["findings"]]

    rig.start(TWO_POOLS)
    assert verify() == (0, [])
    rig.run()
    rig.kill()
    rig.runtime.slip_in(rig.container(rig.pod(pool="elsewhere"), "6"))
    rig.restart()
    assert verify() == (1, ["without-pool", "container-not-found"])
    rig.kill()
    record = write(rig.run_dir / "grants/half.json", "{")
    code, _, err = command("verify")
    assert (code, record.exists()) == (1, True)
    assert str(record) in err


def test_top_redraws_on_a_terminal_until_interrupted(rig):
    rig.start(TWO_POOLS)
    terminal, screen = os.openpty()
    argv = [sys.executable, "-m", "nodeplugin", "top", "--interval=0.1", f"--run-dir={rig.run_dir}"]
    # When the tests run in the background, `top` would otherwise inherit an ignored SIGINT.
    argv = ["env", "--default-signal=INT", *argv]
    environment = os.environ | {"TERM": "xterm"}
    with (
        subprocess.Popen(argv, stdout=screen, env=environment) as top,
        open(terminal, "rb", 0) as out,
    ):
        os.close(screen)
        drawn = b""
        while drawn.count(b"In CPUs") < 2:
            drawn += out.read(4096)
        top.send_signal(signal.SIGINT)
        assert top.wait(10) == 0
    assert b"numa1" in drawn


@pytest.mark.parametrize("report", ["status", "verify", "top", "explain=a/b"])
def test_with_no_daemon_a_report_fails_and_says_so(cli, tmp_path, report):
    code, out, err = cli(*report.split("="), "--run-dir", tmp_path)
    assert (code, out) == (1, "")
    assert "no daemon listens" in err


@pytest.mark.parametrize("value", ["0", "-1", "nan", "2h", "soon"])
def test_a_bad_interval_is_bad_input(cli, value):
    code, _, err = cli("top", f"--interval={value}")
    assert code == 2
    assert f'"{value}" must be a time' in err


def test_only_commands_that_call_a_server_import_grpc():
    program = """
import sys
from nodeplugin.cli import COMMANDS, _parser
callers = "run webhook advise doctor plan setup pre-delete post-delete".split()
for name in set(COMMANDS) - set(callers):
    _parser([name])
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "rich" in loaded
    assert not loaded & {"grpc", "google", "aiohttp", "pyroute2", "asyncio"}
