"""The guest's interrupts and irqbalance, read without the product's code."""

import contextlib
import re
import sys

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from testbed.guest import machine

CONFIG = {
    "sharedCpus": "2-3,10-11",
    "splitBy": "numa",
    "reservedCpus": "0-1,8-9",
    "allowTuning": ["interrupts", "wake-latency"],
}
TUNED = {"interrupts": "avoid", "wake-latency": "0us"}
LATENCY = "/sys/devices/system/cpu/cpu{}/power/pm_qos_resume_latency_us"
DEFAULT = "/proc/irq/default_smp_affinity"
MASK = "/proc/irq/{}/smp_affinity_list"
_DROP_IN = "/run/systemd/system/irqbalance.service.d/test.conf"
_TRAFFIC = f"""
import socket, time
sender = socket.socket(type=socket.SOCK_DGRAM)
while True:
    sender.sendto(b"x", ("{machine.ADDRESS}", 9))
    time.sleep(0.02)
"""
_SETUP = """
import _socket as s, sys
c = s.socket(s.AF_UNIX); c.setsockopt(s.SOL_SOCKET, s.SO_PASSCRED, 1); c.connect(sys.argv[1])
c.send(b"setup"); print(c.recv(65536).split()[-1].decode())
"""


def asking(name, wishes, spec=None, **fields):
    annotations = {names.PREFIX + word: value for word, value in wishes.items()}
    return pod(name, spec or container(cpu="2"), annotations=annotations, **fields)


def snapshot(node):
    lines = node.sh(f"grep . {DEFAULT} {MASK.format('*')} {LATENCY.format('[0-9]*')}").splitlines()
    return dict(line.split(":") for line in lines)


def interrupts(node):
    """Return each interrupt's count on each CPU and the last word of its row, by its label."""
    rows = [line.split() for line in node.read("/proc/interrupts").splitlines()[1:]]
    return {row[0][:-1]: ([*map(int, row[1:17])], row[-1]) for row in rows if len(row) > 17}


def movable(node):
    writable = node.sh("find /proc/irq -name smp_affinity_list -perm -u+w")
    return set(re.findall("[0-9]+", writable)) & set(interrupts(node))


def taken(node, wait, labels, *cpu_sets):
    """Count how often each set of CPUs takes the interrupts in `labels` while `wait` runs."""
    before = interrupts(node)
    wait()
    after = interrupts(node)
    return [
        sum(after[label][0][cpu] - before[label][0][cpu] for label in labels for cpu in cpus)
        for cpus in cpu_sets
    ]


def nic_interrupt(node):
    """Return the receive interrupt of the NIC through which the traffic comes in."""
    device = node.sh(f"basename $(readlink /sys/class/net/{machine.CONTROL_NIC}/device)").strip()
    return next(n for n, (_, name) in interrupts(node).items() if name == f"{device}-input.0")


@contextlib.contextmanager
def traffic(cluster):
    sender = cluster.spawn([sys.executable, "-c", _TRAFFIC])
    try:
        yield
    finally:
        sender.kill()
        sender.wait()


def irqbalance_pid(node):
    return node.sh("systemctl show --value --property=MainPID irqbalance").strip()


def ban(node):
    path = f"/run/irqbalance/irqbalance{irqbalance_pid(node)}.sock"
    return CpuSet.parse_mask(node.run("python3", "-ISc", _SETUP, path).stdout)


def wait_ban(node, cpus):
    wait_for(lambda: ban(node) == cpus, f"irqbalance to ban {cpus}", 90, 1)


@contextlib.contextmanager
def irqbalance(node, banned, arguments=""):
    """Run irqbalance under Debian's own unit, and restore the interrupts' masks afterwards."""
    before = snapshot(node)
    settings = f'IRQBALANCE_BANNED_CPULIST={banned} "IRQBALANCE_ARGS={arguments}"'
    node.write(_DROP_IN, f"[Service]\nEnvironment={settings}\n")
    node.sh("systemctl daemon-reload; systemctl start irqbalance")
    try:
        wait_for(lambda: banned <= ban(node), "irqbalance to answer", 90, 1)
        yield
    finally:
        node.sh(f"systemctl stop irqbalance; rm {_DROP_IN}; systemctl daemon-reload")
        restore(node, before)


def restore(node, wanted):
    now = snapshot(node)
    changed = {path: value for path, value in wanted.items() if now.get(path, value) != value}
    node.sh("\n".join(f"echo {value} >{path}" for path, value in changed.items()))
