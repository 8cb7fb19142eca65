"""Pinning, noise and tuning under real runtimes. Plain files stand in for the tuned settings."""

import os
import signal
import tempfile
from pathlib import Path

from nodeplugin import names
from testbed import container, pod, wait_for
from tests import real
from tests.machines import build_machine, write, write_sysfs
from tests.reports import findings, report
from tests.standins.kernel import ALLOW_ALL, Kernel

THREADS = "exec threads pmd-0:any:tick pmd-1:any:idle chores:any:idle"
WISHES = {"pin": "pmd-*", "interrupts": "avoid", "wake-latency": "0us", "governor": "performance"}


def test_a_container_starts_tuned_is_pinned_by_name_and_leaves_no_trace(cluster):
    node, count = cluster.node, os.cpu_count()
    with tempfile.TemporaryDirectory() as root, real.tidy(cluster):
        sysfs = write_sysfs(Path(root, "sys"), build_machine(sockets=1, cores=count))
        kernel = Kernel(Path(root, "proc"), sysfs, count)
        kernel.add_irq(30, f"0-{count - 1}")
        before, places = kernel.snapshot(), (f"--sysfs={sysfs}", kernel.flags[0])
        real.write_config(node, {"sharedCpus": "0", "reservedCpus": "0"} | ALLOW_ALL)
        node.start_daemon("--config", real.CONFIG, *places, kernel.flags[1])
        real.wait_ready(cluster)

        script = f'cat /cpus/cpu$EXCLUSIVE_CPUS/power/*; echo; echo "$0"; {THREADS}'
        mount = {"name": "cpus", "mountPath": "/cpus"}
        spec = container(command=["sh", "-c", script, "$(EXCLUSIVE_CPUS)"], volumeMounts=[mount])
        volume = {"name": "cpus", "hostPath": {"path": str(kernel.cpu_dir)}}
        annotations = {names.PREFIX + word: value for word, value in WISHES.items()}
        [app] = real.run_pods(cluster, pod("du", spec, annotations=annotations, volumes=[volume]))
        own, pool = app.exclusive(), app.shared()
        wanted = {"threads": pool, "chores": pool, "pmd-0": own, "pmd-1": pool}
        wait_for(lambda: app.masks() == wanted, "the older of the two to be pinned")
        assert cluster.logs("du").splitlines()[:2] == ["n/a", "$(EXCLUSIVE_CPUS)"]
        changed = kernel.latency(own.first), kernel.governor(own.first), kernel.mask(30)
        assert set(kernel.differences(before)) == {*changed, kernel.default}
        [problem] = wait_for(lambda: real.status(node)["problems"], "the other to be reported")
        assert 'no exclusive CPU is left for "pmd-1"' in problem["message"]

        # A normal thread that wakes can take the CPU at once, and then has waited for no time.
        node.run("chrt", "--all-tasks", "--batch", "--pid", "0", str(app.pid))
        node.spawn("intruder", ["taskset", "-c", str(own), "sha1sum", "/dev/zero"])
        try:
            [noise] = report(node, "top", "--noise", "--interval=0.5", *places)["noise"]
        finally:
            node.end("intruder", signal.SIGKILL)
        loudest, [poller] = noise["sources"][0], noise["pollers"]
        assert (loudest["kind"], loudest["name"].split()[0]) == ("host", "sha1sum")
        assert (poller["name"], poller["waitedSeconds"] > 0) == ("pmd-0", True)

        node.stop_daemon(signal.SIGKILL)
        write(kernel.latency(own.first), "0")
        found = findings(report(node, "verify", "--interval=1", *places))
        assert "resume_latency_us is 0, and should be n/a" in found["knob-not-in-force"]
        assert "pin-too-many" in found
        cluster.delete_pods()
        node.start_daemon("--config", real.CONFIG, *places, kernel.flags[1])
        wait_for(lambda: not kernel.differences(before), "all to be put back")
        assert not node.sh("ls /run/nodeplugin/quieting")
