"""Pinning an unmodified program's threads by name, and a lone poller with and without noise."""

import signal
import time

import yaml

from nodeplugin.cpuset import CpuSet
from testbed import container, wait_for
from testbed.shell import CHECKOUT
from testbed.supplies import images
from tests import real
from tests.long.quiet import guest
from tests.long.quiet.guest import CONFIG, MASK, asking
from tests.reports import findings, report

POLLER = asking("poller", {"pin": "pmd"}, container(cpu="2", command=["threads", "pmd:any:spin"]))
OUT = "/root/plan"


def masks_by_thread(app):
    script = f"grep -hE '^(Name|Pid|Cpus_allowed_list):' /proc/{app.pid}/task/*/status"
    values = [line.split("\t")[1] for line in app.node.sh(script).splitlines()]
    return {
        (name, tid): CpuSet.parse(mask) for name, tid, mask in zip(*[iter(values)] * 3, strict=True)
    }


def test_memcacheds_workers_get_a_core_each_and_keep_it(cluster, tidy):
    node = cluster.node
    node.load_image(images.memcached_archive())
    real.start_daemon(cluster, CONFIG)
    command, user = ["/usr/bin/memcached", "--threads=2"], {"runAsUser": 1000}
    spec = container(cpu="4", command=command, image=images.MEMCACHED, securityContext=user)
    [app] = real.run_pods(cluster, asking("cache", {"pin": "mc-worker"}, spec))
    first, second = (CpuSet.of([cpu]) for cpu in list(app.exclusive())[::2])

    def workers_and_rest():
        masks = masks_by_thread(app)
        workers = {key: mask for key, mask in masks.items() if key[0] == "mc-worker"}
        return workers, {mask for key, mask in masks.items() if key not in workers}

    wait_for(lambda: workers_and_rest()[1] == {app.shared()}, "the guard")
    wait_for(lambda: [*workers_and_rest()[0].values()] == [first, second], "a core for each")
    workers, old_pool = workers_and_rest()[0], app.shared()
    real.kill_daemon(cluster)
    real.start_daemon(cluster)
    assert real.control(node, "drain", pool=app.file("pool"), grace=1)["moved"]
    time.sleep(3)
    assert app.shared() != old_pool
    assert workers_and_rest() == (workers, {app.shared()})
    found = findings(report(node, "verify", "--interval=1"))
    assert str(app.exclusive() - first - second) in found["exclusive-unreached"]
    app.assert_untouched()


def test_top_names_a_planted_intruder_and_a_planted_interrupt(cluster, tidy):
    node, before = cluster.node, guest.snapshot(cluster.node)
    real.start_daemon(cluster, CONFIG)
    [app] = real.run_pods(cluster, POLLER)
    cpu, nic = app.exclusive().first, guest.nic_interrupt(node)
    wait_for(lambda: list(app.masks().get("pmd", ())) == [cpu], "the pin")
    node.write(MASK.format(nic), str(cpu))
    node.spawn("intruder", ["taskset", "-c", str(cpu), "sha1sum", "/dev/zero"])
    try:
        with guest.traffic(cluster):
            noise = report(node, "top", "--noise")["noise"][0]
            print(text := node.nodeplugin("top", "--noise").stdout)
            warned = findings(report(node, "verify"), "warning")["noisy-cpu"]
    finally:
        node.end("intruder", signal.SIGKILL)
        guest.restore(node, before)
    sources = {(each["kind"], each["name"].split()[0]): each for each in noise["sources"]}
    assert sources["host", "sha1sum"]["seconds"] > 0.3
    assert "interrupts: avoid" in sources["movable-irq", nic]["remedy"]
    assert [(p["name"], p["waitedSeconds"] > 0.3) for p in noise["pollers"]] == [("pmd", True)]
    for words in ("host thread sha1sum", f"movable interrupt {nic} (virtio"):
        assert words in text
        assert words in warned


def timer_interrupts(cluster):
    [app] = real.run_pods(cluster, POLLER)
    own = CpuSet.of([app.exclusive().first])
    wait_for(lambda: app.masks().get("pmd") == own, "the pin")
    time.sleep(5)
    [count] = guest.taken(cluster.node, lambda: time.sleep(15), ["LOC"], own)
    cluster.delete_pods()
    return count


def test_with_plans_arguments_doctor_is_clean_and_a_lone_poller_loses_its_tick(cluster):
    node = cluster.node
    with real.tidy(cluster):
        real.start_daemon(cluster, CONFIG)
        ticking = timer_interrupts(cluster)
        assert "kernel-arguments" in findings(report(node, "doctor", "--low-latency"))

    plan = report(node, "plan", "--system-cores=2", "--low-latency", "--out", OUT)
    steps = {step["name"]: step["commands"] for step in plan["steps"]}
    unit = (CHECKOUT / "systemd/nodeplugin.service").read_text()
    node.write("/etc/systemd/system/nodeplugin.service", unit)
    node.configure_kubelet(yaml.safe_load(node.read(f"{OUT}/kubelet.conf")))
    # CRI-O writes this older name, which beats the newer one. The mask bans only CPU 15.
    node.sh("echo IRQBALANCE_BANNED_CPUS=8000 >>/etc/default/irqbalance")
    chosen = "systemd", "interrupts", "daemon", "tuning"
    commands = [line for name in chosen for line in steps[name]]
    node.sh("\n".join([f"cd {OUT}", *commands, "systemctl enable irqbalance", "sync"]))
    node.kernel_arguments = node.read(f"{OUT}/kernel-args.txt").strip()
    node.power_cut()
    real.wait_ready(cluster)

    def stray_interrupts():
        system, now = CpuSet.parse(plan["systemCpus"]), guest.snapshot(node)
        return [n for n in guest.movable(node) if CpuSet.parse(now[MASK.format(n)]) - system]

    wait_for(lambda: not stray_interrupts(), "irqbalance's first cycle")
    guest.wait_ban(node, CpuSet.parse("0-15") - CpuSet.parse(plan["systemCpus"]))
    diagnosis = report(node, "doctor", "--low-latency")
    assert (diagnosis["findings"], diagnosis["skipped"]) == ([], [])
    tickless = timer_interrupts(cluster)
    print(f"timer interrupts in 15 s: {tickless}, against {ticking}")
    assert tickless < ticking / 10
