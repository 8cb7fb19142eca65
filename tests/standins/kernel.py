"""The kernel's tunable settings as plain files, and a stand-in irqbalance.

With these, no test has to tune the machine that it runs on.
"""

import contextlib
import os
import socket
import threading

from nodeplugin.cpuset import NO_CPUS, CpuSet
from tests.machines import cpus, read_setting, write

ALLOW_ALL = {"allowTuning": ["interrupts", "wake-latency"], "allowGovernors": ["performance"]}


def hexadecimal(chosen, count):
    """Format the CPUs as a mask, the way that a kernel with `count` CPUs prints it."""
    value = sum(1 << cpu for cpu in chosen)
    words = [
        f"{value >> at & 0xFFFFFFFF:0{min(8, -(-(count - at) // 4))}x}"
        for at in range(0, count, 32)
    ]
    return ",".join(reversed(words))


class Kernel:
    def __init__(self, proc, sysfs, count=16):
        self.proc, self.sysfs, self.count = proc, sysfs, count
        self.cpu_dir, self.default = sysfs / "devices/system/cpu", proc / "irq/default_smp_affinity"
        self.flags = f"--irq-dir={proc}/irq", f"--procfs={proc}"
        write(self.default, hexadecimal(range(count), count))
        write(self.cpu_dir / "cpuidle/current_driver", "intel_idle")
        for cpu in range(count):
            write(self.latency(cpu), 0)
            self.add_policy(cpu)

    def add_policy(self, *members):
        policy = self.cpu_dir / f"cpufreq/policy{members[0]}"
        write(policy / "related_cpus", " ".join(map(str, members)))
        write(policy / "scaling_available_governors", "performance powersave")
        write(policy / "scaling_governor", "powersave")
        for cpu in members:
            (link := self.cpu_dir / f"cpu{cpu}/cpufreq").unlink(missing_ok=True)
            link.symlink_to(f"../cpufreq/{policy.name}")

    def add_irq(self, number, mask, effective=None, name="eth0", node=-1, managed=False):
        directory = self.proc / f"irq/.{number}"
        write(directory / "smp_affinity_list", mask).chmod(0o444 if managed else 0o644)
        write(directory / "effective_affinity_list", effective or cpus(mask).first)
        write(directory / "node", node)
        (directory / name).mkdir(exist_ok=True)
        for file, text in (("chip_name", "PCI-MSIX"), ("hwirq", number), ("actions", name)):
            write(self.sysfs / f"kernel/irq/{number}/{file}", text)
        directory.rename(self.proc / f"irq/{number}")

    def mask(self, number):
        return self.proc / f"irq/{number}/smp_affinity_list"

    def latency(self, cpu):
        return self.cpu_dir / f"cpu{cpu}/power/pm_qos_resume_latency_us"

    def governor(self, cpu):
        return self.cpu_dir / f"cpu{cpu}/cpufreq/scaling_governor"

    def snapshot(self):
        files = [self.default, *self.proc.glob("irq/[0-9]*/smp_affinity_list")]
        files += [each(cpu) for each in (self.latency, self.governor) for cpu in range(self.count)]
        return {file: read_setting(file).strip() for file in files}

    def differences(self, snapshot):
        return {file: text for file, text in self.snapshot().items() if snapshot.get(file) != text}

    def add_process(self, pid, name):
        write(self.proc / f"{pid}/stat", f"{pid} ({name}) S 1 1 1 0 -1 4194560 0")
        write(self.proc / f"{pid}/status", f"Uid:\t0\t0\t0\t0\nNSpid:\t{pid}")
        write(self.proc / f"{pid}/comm", name)  # last, as the daemon finds a process by its name

    @contextlib.contextmanager
    def irqbalance(self, pid=700, banned=NO_CPUS):
        self.add_process(pid, "irqbalance")
        path = self.proc / f"1/root/run/irqbalance/irqbalance{pid}.sock"
        path.parent.mkdir(parents=True, exist_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            listener.listen()
            served = Irqbalance(listener, banned, self.count)
            served.start()
            try:
                yield served
            finally:
                # The process goes but its socket stays, as after a kill.
                os.unlink(self.proc / f"{pid}/comm")
                listener.shutdown(socket.SHUT_RDWR)
                served.join()


class Irqbalance(threading.Thread):
    def __init__(self, listener, configured, count):
        super().__init__(daemon=True)
        self._listener, self._count = listener, count
        self.configured = self.ban = configured
        self.shown = None  # if set, answers show this ban, as a lagging irqbalance's do
        self.orders = []

    def run(self):
        while True:
            try:
                connection = self._listener.accept()[0]
            except OSError:
                return
            with connection, contextlib.suppress(OSError):
                if (request := connection.recv(500).decode()) == "setup":
                    ban = self.ban if self.shown is None else self.shown
                    connection.sendall(f"SLEEP 10 BANNED {hexadecimal(ban, self._count)}".encode())
                elif request:
                    self.orders.append(listed := request.removeprefix("settings cpus "))
                    self.ban = self.configured if listed == "NULL" else CpuSet.parse(listed)
