"""`doctor` and `setup` read the ban back from irqbalance, and name the file that decides it."""

import json
import subprocess

import pytest

from nodeplugin.errors import OperationError
from nodeplugin.setup import read_back
from tests.hosts import Host
from tests.machines import build_machine, cpus, write, write_sysfs
from tests.standins.kernel import Kernel

UNIT = "/usr/lib/systemd/system/irqbalance.service"
DROP_INS = "/etc/systemd/system/irqbalance.service.d"
OURS, LATER = f"{DROP_INS}/90-nodeplugin", f"{DROP_INS}/override.conf"
DEFAULTS, LOCAL = "/usr/lib/irqbalance/defaults.env", "/etc/default/irqbalance"
LIST, MASK = "IRQBALANCE_BANNED_CPULIST", "IRQBALANCE_BANNED_CPUS"
INSTALLED = {
    UNIT: f"[Service]\nEnvironmentFile=-{DEFAULTS}\nEnvironmentFile=-{LOCAL}",
    DEFAULTS: f"#{MASK}=\n#{LIST}=",
}
SET_UP = {
    f"{OURS}.conf": f"[Service]\nEnvironmentFile=-{OURS}.env",
    f"{OURS}.env": f"{MASK}=\n{LIST}=1-7,9-15",
}


@pytest.fixture
def host(short_path):
    host = Host(short_path)
    host.process("systemd", cgroup="/init.scope")
    return host


@pytest.fixture
def kernel(host, tmp_path):
    return Kernel(host.proc, write_sysfs(tmp_path / "sys", build_machine(cores=4, threads=2)))


@pytest.fixture
def doctor(cli, host, kernel, tmp_path):
    def run(files):
        for path, text in (INSTALLED | files).items():
            host.file(path, text)
        config = write(tmp_path / "ours.yaml", "sharedCpus: 1,9\nreservedCpus: 0,8")
        paths = {"--config": config, "--procfs": host.proc, "--sysfs": kernel.sysfs}
        for flag in ("--run-dir", "--nri-socket", "--cgroup-root", "--kubelet-dir"):
            paths[flag] = tmp_path / "absent"
        report = json.loads(cli("doctor", "--json", *(f"{k}={v}" for k, v in paths.items()))[1])
        return report | {"findings": {each["code"]: each for each in report["findings"]}}

    return run


def test_it_passes_only_when_irqbalance_itself_shows_the_ban(doctor, kernel):
    assert "irqbalance" not in doctor(SET_UP)["passed"]
    with kernel.irqbalance(banned=cpus("1-7,9-15")) as running:
        assert "irqbalance" in doctor(SET_UP)["passed"]
        running.ban = cpus("2-7,9-14")  # it has not been restarted since the files were written
        assert "CPU 1,15" in doctor(SET_UP)["findings"]["irqbalance-off-system"]["message"]
        assert running.orders == []


@pytest.mark.parametrize(
    ("files", "decides", "in_the_way"),
    [
        ({}, None, None),
        ({LOCAL: f"{LIST}=15"}, f"{LIST} in {LOCAL}", None),
        ({DEFAULTS: f"{LIST}=14", LOCAL: f" {LIST} = 15"}, f"{LIST} in {LOCAL}", None),
        # The older name beats the newer one, wherever that is set, unless it is empty.
        ({DEFAULTS: f"{MASK}=8000", LOCAL: f"{LIST}=1-7"}, f"{MASK} in {DEFAULTS}", None),
        ({DEFAULTS: f"{MASK}=8000\n{LIST}=15", LOCAL: f'{MASK}=""'}, f"{LIST} in {DEFAULTS}", None),
        (
            {LOCAL: f"{LIST}=15", f"{OURS}.conf": f"[Service]\nEnvironment={LIST}=1-7,9-15"},
            f"{LIST} in {LOCAL}",
            None,
        ),
        (SET_UP | {LOCAL: f"{MASK}=8000"}, f"{LIST} in {OURS}.env", None),
        (
            SET_UP
            | {LATER: "[Service]\nEnvironmentFile=/etc/x/*.env", "/etc/x/a.env": f"{MASK}=1"},
            f"{MASK} in /etc/x/a.env",
            "/etc/x/a.env",
        ),
        (
            SET_UP | {LATER: "[Service]\nEnvironmentFile=/etc/a", "/etc/a": "IRQBALANCE_ARGS=-d"},
            f"{LIST} in {OURS}.env",
            None,
        ),
        (
            SET_UP
            | {
                LATER: f"[Service]\nEnvironmentFile=\nEnvironmentFile={DEFAULTS}",
                LOCAL: f"{LIST}=1",
            },
            None,
            LATER,
        ),
        ({LATER: f'[Service]\nEnvironment=A=b \\\n "{MASK}=8000"'}, f"{MASK} in {LATER}", None),
        ({LATER: f"[Service]\nEnvironment={LIST}=15\nEnvironment="}, None, None),
        (SET_UP | {LATER: f"[Service]\nEnvironment={MASK}=1"}, f"{LIST} in {OURS}.env", None),
        (SET_UP | {LATER: f"[Service]\nUnsetEnvironment={LIST}"}, None, LATER),
        (
            {LOCAL: f"# old \\\r\n{LIST}='15'\r\n; {MASK}=1\r\nexport {MASK}=1"},
            f"{LIST} in {LOCAL}",
            None,
        ),
        (
            SET_UP
            | {
                "/etc/systemd/system/service.d/all.conf": "[Service]\nEnvironmentFile=/a",
                "/a": f"{LIST}=15",
            },
            f"{LIST} in /a",
            "/a",
        ),
        # A drop-in under /etc hides one of the same name under /usr.
        (
            {
                f"{UNIT}.d/override.conf": "[Service]\nEnvironmentFile=/a",
                "/a": f"{LIST}=1",
                LATER: "",
            },
            None,
            None,
        ),
    ],
)
def test_the_file_that_decides_is_named(doctor, kernel, files, decides, in_the_way):
    with kernel.irqbalance(banned=cpus("15")):
        found = doctor(files)["findings"]["irqbalance-off-system"]
    assert "CPU 1-7,9-14" in found["message"]
    assert found["message"].partition("its ban is set by ")[2] == (decides or "")
    assert found["fix"].startswith("remove ") == bool(in_the_way)
    assert (in_the_way or f"{OURS}.env") in found["fix"]


def test_the_command_writes_what_setup_would_and_restarts_irqbalance(doctor, kernel, host):
    with kernel.irqbalance():
        command = doctor({})["findings"]["irqbalance-off-system"]["command"]
    script = 'systemctl() { echo "$@"; }\n' + command.replace(" /etc/", " ./etc/")
    script = script.replace(">/etc/", ">./etc/")
    said = subprocess.check_output(["sh", "-ec", script], cwd=host.root, text=True).splitlines()
    assert {path: (host.root / path[1:]).read_text().strip() for path in SET_UP} == SET_UP
    assert (said[0], said[-1]) == ("daemon-reload", "restart irqbalance")


def test_an_irqbalance_that_cannot_be_asked_is_not_passed(doctor, kernel):
    kernel.add_irq(24, "0-15")
    assert "irqbalance" not in doctor({})["findings"]["irqs-off-system"]["fix"]
    kernel.add_process(700, "irqbalance")
    report = doctor({LOCAL: f"{MASK}=8000"})
    assert "irqbalance" in [skip["check"] for skip in report["skipped"]]
    assert f"{OURS}.env" in report["findings"]["irqs-off-system"]["fix"]


@pytest.mark.parametrize("answers", [True, False])
def test_setup_fails_unless_the_ban_has_taken_effect(host, kernel, monkeypatch, answers):
    monkeypatch.setattr(read_back, "PROCFS", host.proc)
    monkeypatch.setattr(read_back, "show", lambda *_: {"ActiveState": "active"})
    monkeypatch.setattr(read_back, "_IRQBALANCE_START_SECONDS", 0)
    banned = cpus("1-7,9-15")
    for path, text in (INSTALLED | SET_UP).items():
        host.file(path, text)
    with kernel.irqbalance(banned=banned) as running:
        if not answers:
            next(host.root.glob("run/irqbalance/*.sock")).unlink()
        read_back.irqbalance(banned)
        host.file(LATER, "[Service]\nEnvironmentFile=/etc/mine")
        host.file("/etc/mine", f"{LIST}=9-15")
        running.ban = cpus("9-15")
        fault = "CPU 1-7" if answers else "the plan's ban"
        with pytest.raises(OperationError, match=f"{fault}; remove .* from /etc/mine"):
            read_back.irqbalance(banned)
