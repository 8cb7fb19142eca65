"""From a new server to a verified mixed pod, by the steps that `plan` gives."""

import pytest

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from testbed import container, node_config, pod, wait_for
from testbed.shell import CHECKOUT
from tests import real
from tests.reports import findings, report

OUT = "/root/plan"
DROP_INS = "/etc/kubernetes/kubelet.conf.d"
UNIT = "/etc/systemd/system/kubelet.service"
THREADS = ["/bin/threads", "poller:exclusive:idle", "stray:any:idle", "urgent:exclusive:fifo"]
SAVE = f"""
cp {UNIT} /root/kubelet.service
grep . /proc/irq/*/smp_affinity_list >/root/irqs
"""
RESTORE = f"""
set +e
mv /root/kubelet.service {UNIT}
grep Cpus_allowed_list /proc/1/status
systemctl disable --no-reload --now nodeplugin
for unit in init.scope system.slice user.slice; do
    systemctl set-property --runtime $unit AllowedCPUs=0-15
    rm -rf /run/systemd/system.control/$unit.d /etc/systemd/system.control/$unit.d
done
rm -rf /etc/systemd/system/init.scope.d /etc/systemd/system/irqbalance.service.d
while IFS=: read file cpus; do echo $cpus >$file; done </root/irqs 2>/dev/null
rm -rf {OUT} {DROP_INS} /root/irqs /etc/nodeplugin /etc/systemd/system/nodeplugin.service
systemctl daemon-reload
"""


@pytest.fixture(scope="module")
def node(cluster):
    """Yield the guest with the unit installed, and put the guest back as it was afterwards."""
    node = cluster.node
    node.sh(SAVE)
    unit = (CHECKOUT / "systemd/nodeplugin.service").read_text()
    node.write("/etc/systemd/system/nodeplugin.service", unit)
    with real.tidy(cluster):
        try:
            yield node
        finally:
            cluster.delete_pods()
            left = node.sh(RESTORE)
            node.configure_kubelet({})
    assert left.split()[-1] == "0-1", "the plan has not confined systemd"


def test_doctor_finds_a_layout_that_does_not_suit_the_machine(node):
    found = findings(report(node, "doctor", "--shared-cpus", "3"))
    found.pop("daemon-down", None)  # found only if an earlier test has run a daemon
    assert set(found) == {
        *("pool-splits-core", "numa-without-pool", "pods-on-pool"),
        *("daemons-on-pool", "irqs-off-system"),
    }
    assert "CPU 3: systemd, " in found["daemons-on-pool"]


def test_doctor_finds_a_bad_installed_config_and_believes_the_runtime_over_its_file(cluster, node):
    node.write("/etc/nodeplugin/config.yaml", "sharedCpus: 3-2")
    assert "reversed" in findings(report(node, "doctor"))["config-invalid"]
    node.run("rm", "/etc/nodeplugin/config.yaml")
    runtime = node.read(node_config.RUNTIME)
    node.write(
        node_config.RUNTIME,
        runtime.replace("Cgroup = true", "Cgroup = false").replace('"systemd"', '"cgroupfs"'),
    )
    try:
        found = findings(report(node, "doctor", "--kubelet-flags=--cgroup-driver=cgroupfs"))
    finally:
        node.write(node_config.RUNTIME, runtime)
    assert "cgroupfs-under-systemd" not in found
    assert ("cgroup-driver-mismatch" in found) == (cluster.flavour == "1.32")


@pytest.fixture(scope="module")
def app(cluster, node):
    plan = report(node, "plan", "--system-cores=1", "--shared-cores-per=numa=1", "--out", OUT)
    assert (plan["systemCpus"], plan["reservedSystemCPUs"]) == ("0-1", "0-3,8-9")
    steps = {step["name"]: step for step in plan["steps"]}
    # This flag is the only thing that a step asks for in words. The node has no pod to drain.
    assert f"--config-dir={DROP_INS}" in steps["kubelet"]["text"]
    node.sh(f"sed -i 's|^ExecStart=.*|& --config-dir={DROP_INS}|' {UNIT}; systemctl daemon-reload")
    for name in ("kubelet", "systemd", "interrupts", "daemon"):
        node.sh("\n".join([f"cd {OUT}", *steps[name]["commands"]]))
    real.wait_ready(cluster)
    workload = container(
        cpu="2",
        command=THREADS,
        limits={names.BUDGET_RESOURCE: "50"},
        securityContext={"capabilities": {"add": ["SYS_NICE"]}},
    )
    (running,) = real.run_pods(cluster, pod("du", workload))
    shared, exclusive = running.shared(), running.exclusive()
    want = {"threads": shared, "stray": shared, "poller": exclusive, "urgent": exclusive}
    wait_for(lambda: running.masks() == want, "the guard")
    return running


def test_the_plan_gives_a_clean_node_and_a_verified_pod(cluster, node, app):
    diagnosis = report(node, "doctor")
    assert (list(findings(diagnosis)), diagnosis["skipped"]) == ([], [])
    assert diagnosis["kubelet"]["state"]["default"] == str(
        CpuSet.parse("4-7,10-15") - app.exclusive()
    )
    seen = report(node, "verify")
    assert seen["findings"] == []
    assert [len(each["threads"]) for each in seen["containers"]] == [4]


def test_a_pool_that_the_pods_cgroup_withholds_is_reported(node, app):
    limit = "/sys/fs/cgroup/kubepods.slice/cpuset.cpus"
    before = node.read(limit).strip() or "0-15"
    node.write(limit, "4-7,10-15")
    try:
        assert "pool CPU 2-3,8-9" in findings(report(node, "doctor"))["pool-out-of-reach"]
        wait_for(lambda: "pool_out_of_reach" in real.problems(node), "the daemon to notice")
    finally:
        node.write(limit, before)
    wait_for(lambda: set(app.masks().values()) == {app.shared(), app.exclusive()}, "its threads")
    [seen] = report(node, "verify", "--interval=1")["containers"]
    assert {t["name"]: t["maskReason"] for t in seen["threads"]}["stray"] == "guard"


def test_verify_catches_threads_that_are_out_of_place(node, app):
    listing = node.sh(f"cd /proc/{app.pid}/task; grep . */comm").split()
    ids = {name: path.partition("/")[0] for path, name in (line.split(":") for line in listing)}
    cap = app.cgroup / "nodeplugin-budget"
    node.sh(f"""
        systemctl stop nodeplugin
        taskset -pc {app.shared()} {ids["urgent"]}
        taskset -pc {app.cpuset()} {ids["stray"]}
        echo {ids["stray"]} >{app.cgroup}/cgroup.threads
        echo {ids["poller"]} >{cap}/cgroup.threads
    """)
    found = findings(report(node, "verify", "--interval=1"))
    culprits = {
        "real-time-on-pool": "urgent",
        "unguarded-thread": "stray",
        "thread-outside-budget": "stray",
        "exclusive-thread-capped": "poller",
    }
    assert set(found) == set(culprits)
    assert all(f"{name} ({ids[name]})" in found[code] for code, name in culprits.items())
    node.write(cap / "cpu.max", "max")
    assert "no cap" in findings(report(node, "verify", "--interval=1"))["budget-cap"]
