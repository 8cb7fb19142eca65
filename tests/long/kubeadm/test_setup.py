"""`setup` on a node as kubeadm leaves it. No test here tells `setup` which CPUs to use."""

import contextlib
import json

import pytest
import yaml

from nodeplugin.cpuset import CpuSet
from testbed import container, node_config, pod, wait_for
from testbed.guest import kubeadm
from tests import real
from tests.long.quiet import guest
from tests.real import CPU_MANAGER_STATE
from tests.reports import findings, report
from tests.standins.preludes import daemon_program, kill_in_setup

SNAPSHOT = f"""
set -- /etc /var/lib/nodeplugin-setup {node_config.RUNTIME} {kubeadm.CONFIG}
find "$@" -printf '%p %y %m %U %l\\n' 2>/dev/null | sort
find "$@" -type f -exec md5sum {{}} + 2>/dev/null | sort
grep . /proc/irq/*/smp_affinity_list
grep Cpus_allowed_list /proc/1/status /proc/self/status
grep -o 'policyName":"[a-z]*' {CPU_MANAGER_STATE}
grep -c nri.sock /proc/net/unix || true
systemctl is-active kubelet containerd nodeplugin nodeplugin-keeper || true
"""
STEPS = {
    "runtime written": ("write_files", 1),
    "host written": ("write_files", 2),
    "daemon written": ("write_files", 3),
    "kubelet stopped": ("exclusive_holders", 3),
    "kubelet written": ("write_files", 4),
    "kubelet started": ("start_kubelet", 1),
}
# These are the kubelet keys that bear on a reservation, as each distribution generates them.
GENERATED = {
    "eks": {
        "kubeReserved": {"cpu": "110m", "memory": "442Mi"},
        "kubeReservedCgroup": "/runtime",
        "systemReservedCgroup": "/system",
    },
    "k0s": {"kubeReservedCgroup": "system.slice", "cgroupsPerQOS": True},
}


@pytest.fixture
def node(cluster):
    """Yield the node, and check afterwards that the test has left it as it was."""
    before = cluster.node.sh(SNAPSHOT)
    yield cluster.node
    assert cluster.node.sh(SNAPSHOT).splitlines() == before.splitlines()


def setup(node, *flags):
    done = node.run("nodeplugin", "setup", *flags, check=False, timeout=900)
    print(done.stdout, done.stderr)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def test_it_changes_nothing_unasked(node):
    code, said = setup(node, "--dry-run")
    assert code == 0
    for change in ("+disable = false", '+KUBELET_EXTRA_ARGS="--config-dir=', "+AllowedCPUs=0-1"):
        assert change in said
    assert setup(node)[0] == 2  # with no terminal, `setup` cannot ask
    code, said = setup(node, "--yes", "--distribution=k0s")
    assert (code, "k0s manages this kubelet" in said, "--profile=" in said) == (1, True, True)


def test_from_setup_to_a_verified_pod_and_back(cluster, node):
    cluster.create(pod("plain", container(cpu="100m", mixed=False)))
    plain = real.Running(cluster, "plain")
    code, said = setup(node, "--yes")
    assert (code, "checks passed" in said) == (0, True)
    seen = report(node, "doctor")
    assert (seen["findings"], seen["skipped"]) == ([], [])
    real.wait_ready(cluster)
    command = ["/bin/threads", "poller:exclusive:idle", "logger:shared:idle"]
    [app] = real.run_pods(cluster, pod("du", container(cpu="2", command=command)))
    app.wait_threads("poller", "logger")
    assert app.shared() in map(CpuSet.parse, ("2-3", "8-9"))
    wait_for(lambda: not plain.cpuset() & app.exclusive(), "the kubelet to narrow the other pod")
    assert findings(report(node, "verify"), "error") == {}
    plain.assert_untouched()

    as_set_up = node.sh(SNAPSHOT)
    assert setup(node, "--yes")[0] == 0
    for flag in ("--undo", "--system-cores=2"):
        code, said = setup(node, "--yes", flag)
        assert (code, f"default/du/app (CPUs {app.exclusive()})" in said) == (1, True)
    assert node.sh(SNAPSHOT) == as_set_up
    app.assert_untouched()

    cluster.delete_pods()
    node.power_cut()
    real.wait_ready(cluster)
    assert set(findings(report(node, "doctor"))) <= {"irqs-off-system"}
    assert setup(node, "--undo", "--yes")[0] == 0


def test_it_can_leave_the_daemon_to_the_chart(node):
    try:
        code, said = setup(node, "--yes", "--no-daemon")
        assert "numa0 (2-3), numa1 (8-9)" in said
        assert node.run("test", "-e", "/etc/nodeplugin", check=False).returncode == 1
        # `daemon-down` is found only if an earlier test has run a daemon.
        assert code == ("daemon-down" in said)
    finally:
        assert setup(node, "--undo", "--yes")[0] == 0


def test_it_prepares_for_claims_and_tuning_too(node):
    try:
        setup(node, "--yes", "--dra", "--low-latency")
        seen = report(node, "doctor", "--cdi", "--low-latency")
        assert {"cdi", "knobs", "whole-cores", "reservation"} <= set(seen["passed"])
        assert real.status(node)["cpuMultiple"] == 2
    finally:
        assert setup(node, "--undo", "--yes")[0] == 0


def test_its_ban_beats_the_one_in_irqbalances_own_file(node):
    own_file, before = "/etc/default/irqbalance", CpuSet.parse("15")
    with contextlib.ExitStack() as stack:
        node.run("cp", "-p", own_file, "/root/irqbalance")
        stack.callback(node.run, "mv", "/root/irqbalance", own_file)
        node.sh(f"echo IRQBALANCE_BANNED_CPUS=8000 >>{own_file}")
        stack.enter_context(guest.irqbalance(node, before))
        found = findings(
            report(node, "doctor", "--shared-cpus=2-3", "--kubelet-flags=--reserved-cpus=0-3")
        )
        assert f"IRQBALANCE_BANNED_CPUS in {own_file}" in found["irqbalance-off-system"]
        try:
            assert setup(node, "--yes")[0] == 0
            guest.wait_ban(node, CpuSet.parse("2-15"))
            assert "irqbalance" in report(node, "doctor")["passed"]
        finally:
            assert setup(node, "--undo", "--yes")[0] == 0
        guest.wait_ban(node, before)


def test_a_ban_that_does_not_take_effect_is_rolled_back(node):
    drop_ins = "/etc/systemd/system/irqbalance.service.d"
    with contextlib.ExitStack() as stack:
        stack.callback(node.sh, f"rm -r {drop_ins} /root/ban; systemctl daemon-reload")
        node.run("mkdir", "-p", drop_ins)
        node.write(f"{drop_ins}/override.conf", "[Service]\nEnvironmentFile=/root/ban\n")
        node.write("/root/ban", "IRQBALANCE_BANNED_CPULIST=15\n")
        node.run("systemctl", "daemon-reload")
        stack.enter_context(guest.irqbalance(node, CpuSet.parse("15")))
        code, said = setup(node, "--yes")
        assert (code, "ban from /root/ban" in said, "has been put back" in said) == (1, True, True)


def test_a_change_that_stops_the_kubelet_is_rolled_back(node):
    """This kubelet needs a feature gate for the strict reservation, which a 1.34 plan omits."""
    code, said = setup(node, "--yes", "--kubelet-version=1.34")
    assert (code, "kubelet did not come back" in said, "has been put back" in said) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("step", STEPS)
def test_the_next_run_rolls_back_a_kill(node, step):
    program = daemon_program(kill_in_setup(*STEPS[step]))
    done = node.run(*node.python, "-c", program, "setup", "--yes", check=False, timeout=900)
    assert done.returncode in (-9, 137), done.stdout + done.stderr
    code, said = setup(node, "--undo", "--yes")
    assert (code, "was cut off" in said, "nothing to undo" in said) == (0, True, True)


@pytest.mark.parametrize("name", GENERATED)
def test_a_kubelet_starts_with_the_plan_on_top_of_generated_settings(node, name):
    """EKS gives the kubelet its owner's settings as a drop-in, and k0s merges them in."""

    def restart(config, drop_in):
        node.write(kubeadm.CONFIG, json.dumps(config))
        node.write("/root/drop-ins/a.conf", json.dumps(header | drop_in))
        node.sh(f"systemctl stop kubelet; rm -f {CPU_MANAGER_STATE}; systemctl start kubelet")

    original = node.read(kubeadm.CONFIG)
    generated = yaml.safe_load(original) | GENERATED[name]
    header = {key: generated[key] for key in ("apiVersion", "kind")}
    node.nodeplugin("plan", f"--distribution={name}", "--out=/root/plan", "--force")
    spec = yaml.safe_load(node.read(f"/root/plan/{'nodeconfig' if name == 'eks' else name}.yaml"))[
        "spec"
    ]
    ours = spec["kubelet"]["config"] if name == "eks" else spec["workerProfiles"][0]["values"]
    node.write(kubeadm.EXTRA_ARGS, "KUBELET_EXTRA_ARGS=--config-dir=/root/drop-ins\n")
    try:
        logged = len(node.log("kubelet"))
        restart(generated, {key: value for key, value in ours.items() if value})
        wait_for(
            lambda: "can't use reservedSystemCPUs" in node.log("kubelet")[logged:], "its refusal"
        )
        assert "ReservedCgroup" in findings(report(node, "doctor"))["kubelet-config-invalid"]

        restart(*((generated, ours) if name == "eks" else (generated | ours, {})))

        def reserved():
            seen = report(node, "doctor")["kubelet"]
            return seen["sources"]["reservedSystemCPUs"] == "the pod resources API" and seen

        assert wait_for(reserved, "its answer", 180)["reservedSystemCPUs"] == "0-3,8-9"
    finally:
        node.write(kubeadm.CONFIG, original)
        node.write(kubeadm.EXTRA_ARGS, "KUBELET_EXTRA_ARGS=\n")
        node.sh(f"systemctl stop kubelet; rm -rf {CPU_MANAGER_STATE} /root/plan /root/drop-ins")
        node.start("kubelet")
        # The kubelet listens before it writes the state, which the fixture reads.
        wait_for(
            lambda: not node.run("test", "-s", CPU_MANAGER_STATE, check=False).returncode,
            "its state",
        )
