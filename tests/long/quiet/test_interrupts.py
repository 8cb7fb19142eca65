"""Interrupts and wake latency on a real kernel, beside a real irqbalance."""

import contextlib
import signal
import time

from nodeplugin.cpuset import CpuSet
from testbed import wait_for
from testbed.guest import machine
from testbed.shell import CHECKOUT
from tests import real, releases, service
from tests.long.quiet import guest
from tests.long.quiet.guest import CONFIG, DEFAULT, LATENCY, MASK, TUNED, asking, snapshot
from tests.reports import findings, report
from tests.standins.preludes import daemon_program, kill_after_each_tuning_step

DROP_IN = "/etc/systemd/system/nodeplugin.service.d/tuning.conf"
KILLS = "/run/kills"
# Each daemon dies after its first tuning step. The next is a fork, as the imports take seconds.
ONE_STEP_EACH = daemon_program(f"""{kill_after_each_tuning_step(KILLS)}
import os, sys
while child := os.fork():
    if os.waitpid(child, 0)[1] != 9:
        sys.exit()
    print(file=open("{KILLS}", "a"), flush=True)
open("{KILLS}.pid", "w").write(str(os.getpid()))
""")


def reach(node, own):
    """Return the movable interrupts whose masks include any of the CPUs in `own`."""
    now = snapshot(node)
    return [n for n in guest.movable(node) if CpuSet.parse(now[MASK.format(n)]) & own]


def latencies(node):
    now = snapshot(node)
    return CpuSet.of(cpu for cpu in range(16) if now[LATENCY.format(cpu)] != "0")


def test_under_the_unit_a_tuned_container_takes_no_movable_interrupt(cluster):
    # This ban leaves irqbalance only the pods' CPUs.
    node, configured = cluster.node, CpuSet.parse("0-3,8-15")
    before, files = snapshot(node), "cat /etc/default/irqbalance"
    with contextlib.ExitStack() as stack:
        stack.enter_context(guest.irqbalance(node, configured))
        stack.enter_context(guest.traffic(cluster))
        stack.enter_context(service.installed(cluster, CONFIG, "--unit-only"))
        pid, its_config = guest.irqbalance_pid(node), node.sh(files)
        [plain] = real.run_pods(cluster, asking("plain", {}))
        cluster.create(asking("tuned", TUNED))
        assert "systemd/tuning.conf" in real.wait_event(cluster, "tuned", "is read-only")
        stack.callback(node.run, "rm", DROP_IN)
        node.write(DROP_IN, (CHECKOUT / "systemd/tuning.conf").read_text())
        node.sh("systemctl daemon-reload; systemctl restart nodeplugin")
        own, others = real.Running(cluster, "tuned").exclusive(), plain.exclusive()
        assert own | others == CpuSet.parse("4-7")
        guest.wait_ban(node, configured | own)
        wait_for(lambda: not reach(node, own) and reach(node, others), "irqbalance's next cycle")
        time.sleep(12)  # a moved interrupt fires once more on its old CPU
        counts = guest.taken(node, lambda: time.sleep(22), guest.movable(node), own, others)
        print("movable interrupts on the tuned and the untuned CPUs:", counts)
        assert counts[0] == 0
        assert counts[1] > 100
        assert (latencies(node), CpuSet.parse_mask(node.read(DEFAULT))) == (
            own,
            CpuSet.parse("0-15") - own,
        )
        assert "knob-not-in-force" not in findings(report(node, "verify", "--interval=1"))
        assert (guest.irqbalance_pid(node), node.sh(files)) == (pid, its_config)

        node.sh("systemctl restart irqbalance")  # a new irqbalance forgets the daemon's ban
        guest.wait_ban(node, configured | own)
        refused = node.run(f"{service.CLONE}/systemd/uninstall", check=False)
        assert (refused.returncode, "container default/" in refused.stderr) == (1, True)
        node.run(f"{service.CLONE}/systemd/uninstall", "--force")  # with the pod still there
        guest.wait_ban(node, configured)
        assert (latencies(node), node.read(DEFAULT).strip()) == (CpuSet(), before[DEFAULT])


def test_a_kill_after_every_step_leaves_each_file_as_it_was(cluster):
    node, found = cluster.node, snapshot(cluster.node)
    nic, numbers = guest.nic_interrupt(node), sorted(guest.movable(node))
    masks = dict.fromkeys(numbers, "0") | {numbers[0]: "0-15", nic: "4-5"}
    leave_alone = " ".join(
        f"--banirq={number}" for number in guest.interrupts(node) if number.isdecimal()
    )
    with contextlib.ExitStack() as stack:
        stack.callback(guest.restore, node, found)
        guest.restore(node, {MASK.format(number): mask for number, mask in masks.items()})
        stack.enter_context(guest.irqbalance(node, CpuSet.parse("15"), leave_alone))
        stack.enter_context(real.tidy(cluster))
        before = snapshot(node)
        real.write_config(node, CONFIG)
        node.sync_code()
        python = "env", "GRPC_ENABLE_FORK_SUPPORT=0", *node.python
        node.spawn("daemon", [*python, "-c", ONE_STEP_EACH, "run", f"--config={real.CONFIG}"])
        stack.callback(node.sh, f"kill -{signal.SIGTERM:d} $(cat {KILLS}.pid)")
        real.wait_ready(cluster)
        [app] = real.run_pods(cluster, asking("tuned", TUNED))
        own = app.exclusive()
        wait_for(lambda: guest.ban(node) == own | CpuSet.parse("15"), "the last step", 400, 3)
        assert (latencies(node), reach(node, own)) == (own, [])
        cluster.delete_pods()
        wait_for(lambda: not node.sh("ls /run/nodeplugin/tuned"), "the journal to empty", 400, 3)
        guest.wait_ban(node, CpuSet.parse("15"))
        assert snapshot(node) == before
        print("kills:", kills := node.read(KILLS).count("\n"))
        assert kills >= 24  # six settings, each noted, written, put back and forgotten
        real.wait_ready(cluster)


def test_under_the_daemonset_new_interrupts_are_moved_too(cluster):
    node, before = cluster.node, snapshot(cluster.node)
    values = "config.sharedCpus=2-3", "config.reservedCpus=0-1"
    allowed = "config.allowTuning={interrupts,wake-latency}"
    driver = "/sys/bus/pci/drivers/virtio-pci"
    with releases.daemonset(cluster, *values, allowed) as release:
        [app] = real.run_pods(cluster, asking("tuned", TUNED))
        own = app.exclusive()
        wait_for(lambda: latencies(node) == own and not reach(node, own), "the tuning")
        node.sh(f"echo {machine.NIC_PCI} >{driver}/unbind; echo {machine.NIC_PCI} >{driver}/bind")
        node.write(MASK.format(guest.nic_interrupt(node)), str(own))
        wait_for(lambda: not reach(node, own), "the new and the moved one to be noticed", 30)
        with guest.irqbalance(node, CpuSet.parse("15")):
            guest.wait_ban(node, own | CpuSet.parse("15"))
        seen = cluster.exec(release.pod_name(), "nodeplugin", "top", "--noise", container="daemon")
        assert f"CPU {own.first} of default/tuned/app" in seen
        cluster.delete_pods()
        wait_for(lambda: not node.sh("ls /run/nodeplugin/tuned"), "the journal to empty")
    assert (latencies(node), node.read(DEFAULT).strip()) == (CpuSet(), before[DEFAULT])
