"""The systemd unit, with its hardening, under a real systemd."""

import re

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from testbed.shell import CHECKOUT
from tests import real, service
from tests.machines import TWO_POOLS

POOLS = {CpuSet.parse("2-3"), CpuSet.parse("10-11")}


@pytest.fixture(scope="module")
def app(cluster):
    with service.installed(cluster, TWO_POOLS, "--unit-only"):
        yield real.run_pods(cluster, service.DEMANDING_POD)[0]


def daemon_masks(node):
    script = f"grep -h Cpus_allowed_list /proc/{service.show(node, 'MainPID')}/task/*/status"
    return {line.split()[1] for line in node.sh(script).splitlines()}


def test_it_runs_the_main_job(cluster, app):
    assert app.shared() in POOLS
    assert app.file("shared") == str(app.shared())
    assert app.quotas() == [None, None]
    wait_for(lambda: app.masks()["stray"] == app.shared(), "the guard to move the stray thread")
    assert app.masks()["poller"] == app.exclusive()
    slice_quota = ["systemctl", "show", "--property=CPUQuotaPerSecUSec", app.cgroup.parent.name]
    wait_for(lambda: "infinity" in app.node.run(*slice_quota).stdout, "systemd to hear of it")
    assert real.status(app.node)["problems"] == []


def test_it_may_watch_for_forks(cluster, app):
    spinning = container(command=["/bin/threads", "poller:any:spin"])
    real.run_pods(cluster, pod("poller", spinning))
    real.wait_fork_watches(cluster.node, 1)
    cluster.delete_pods("poller")


def test_it_stays_off_the_pools_through_a_reload(cluster, app):
    node = cluster.node
    assert daemon_masks(node) == {"0-1,8-9"}
    pid = service.show(node, "MainPID")
    node.write("/etc/nodeplugin/config.yaml", "{sharedCpus: '1-3,10-11', splitBy: numa}")
    node.run("systemctl", "reload", "nodeplugin")
    wait_for(lambda: daemon_masks(node) == {"0,8-9"}, "the daemon to leave the new pool CPU")
    assert service.show(node, "MainPID") == pid


@pytest.mark.parametrize(("signal", "result"), [("KILL", "signal"), ("STOP", "watchdog")])
def test_it_recovers_from_a_kill_and_from_a_hang(cluster, app, signal, result):
    node, cpus = cluster.node, app.cpuset()
    pid = service.show(node, "MainPID")
    node.sh(f"kill -{signal} {pid}")
    # This is drift, which only a live daemon repairs.
    node.write(app.cpuset_file, str(app.exclusive()))
    app.wait_cpuset(cpus)
    real.wait_ready(cluster)
    assert service.show(node, "MainPID") not in (pid, "0")
    assert f"Failed with result '{result}'" in node.sh("journalctl --unit=nodeplugin --output=cat")
    mounted = f"/proc/{app.pid}/root/run/shared-cpus"
    assert node.sh(f"find /run/nodeplugin -samefile {mounted}"), "the run directory was replaced"
    app.assert_untouched()


def test_the_kubelet_and_the_runtime_do_not_wait_for_it(cluster, app):
    waiting = set(service.show(cluster.node, "Before").split())
    assert waiting == {"multi-user.target", "shutdown.target"}
    assert service.show(cluster.node, "RequiredBy") == ""


def test_systemd_analyze_is_clean_and_gives_the_documented_score(cluster, app):
    verified = cluster.node.run("systemd-analyze", "verify", "--man=no", "nodeplugin.service")
    assert verified.stdout + verified.stderr == ""
    report = cluster.node.run("systemd-analyze", "security", "nodeplugin.service").stdout
    [score] = re.findall(r"exposure level for nodeplugin.service: ([0-9.]+ [A-Z]+)", report)
    assert score in (CHECKOUT / "docs/how-it-works.md").read_text()


def test_a_config_that_does_not_fit_replaces_nothing(cluster, app):
    node = cluster.node
    before = node.read("/etc/nodeplugin/config.yaml"), service.show(node, "MainPID")
    install = f"{service.CLONE}/systemd/install"
    done = node.run(install, "--unit-only", "--shared-cpus=2-99", check=False)
    assert done.returncode == 2
    assert "16-99" in done.stderr
    assert (node.read("/etc/nodeplugin/config.yaml"), service.show(node, "MainPID")) == before


def test_an_upgrade_leaves_no_moment_without_a_daemon(cluster, app):
    node, old = cluster.node, service.show(cluster.node, "MainPID")
    cursor = node.sh("journalctl --lines=0 --show-cursor --quiet").split()[-1]
    node.run(f"{service.CLONE}/systemd/install", "--unit-only", timeout=300)
    real.wait_ready(cluster)
    assert service.show(node, "MainPID") not in (old, "0")
    units = "--unit=nodeplugin", "--unit=nodeplugin-bridge"
    journal = node.run("journalctl", *units, f"--after-cursor={cursor}", "--output=cat").stdout
    told = re.findall("standing by, and connected|stopped; running", journal)
    assert told == ["standing by, and connected", "stopped; running"] * 2
    assert node.sh("ls /run/systemd/system/nodeplugin* || :") == ""
    app.assert_untouched()


def test_the_keeper_runs_by_default_and_can_be_switched_off(cluster, app):
    node = cluster.node
    node.run("systemctl", "stop", "nodeplugin")
    wait_for(
        lambda: "connected to" in node.sh("journalctl --invocation=0 --unit=nodeplugin-keeper"),
        "it",
    )
    node.restart("kubelet")
    wait_for(lambda: "du/app: kept" in node.sh("journalctl --unit=nodeplugin-keeper"), "its work")
    assert app.shared() in POOLS
    node.run(f"{service.CLONE}/systemd/install", "--unit-only", "--no-keeper")
    assert node.run("systemctl", "is-active", "nodeplugin-keeper", check=False).returncode
