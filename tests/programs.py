"""Debian's programs as pods, each started as it would be in a plain Guaranteed pod.

The tests and the `programs` benchmark share these. All facts come from /proc and from the programs.
"""

import contextlib
import re
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from nodeplugin.cpuset import CpuSet
from testbed import ClusterError, container, node_config, pod, wait_for
from testbed.namespace import KUBECONFIG
from testbed.supplies import images
from tests import fleet, real
from tools import chart

# This script prints a line for each thread in a container's cgroup and in the cgroups below it.
_LIST_THREADS = """
import os, sys
for directory, _, files in os.walk(sys.argv[1]):
    name = "tasks" if "tasks" in files else "cgroup.threads"
    for thread in open(f"{directory}/{name}").read().split():
        try:
            status = dict(line.split(":", 1) for line in open(f"/proc/{thread}/status"))
            ran = open(f"/proc/{thread}/task/{thread}/schedstat").read().split()[0]
        except OSError:
            continue
        words = (status[key].strip() for key in ("Tgid", "Cpus_allowed_list", "Name"))
        print(thread, ran, *words)
"""


class Task(NamedTuple):
    id: int
    seconds: float  # of CPU time
    process: int
    mask: CpuSet
    name: str


def tasks(app):
    lines = app.node.run("python3", "-ISc", _LIST_THREADS, app.cgroup).stdout.splitlines()
    rows = (line.split(maxsplit=4) for line in lines)
    return sorted(
        Task(int(t), int(ns) / 1e9, int(p), CpuSet.parse(m), n) for t, ns, p, m, n in rows
    )


def masks(app):
    return {task.id: task.mask for task in tasks(app)}


def on(app, cpus):
    """Return the sorted names of the threads that can run on any of these CPUs."""
    return sorted(task.name for task in tasks(app) if task.mask & cpus)


def wait_on(app, cpus, names, seconds=10):
    """Wait until these threads, and no others, can run on the CPUs. 10 s is what we promise."""
    with contextlib.suppress(ClusterError):  # the assertion shows what differs
        wait_for(lambda: on(app, cpus) == sorted(names), "the masks", seconds, 0.25)
    assert on(app, cpus) == sorted(names), tasks(app)


def beside(app, *argv):
    """Return a command line that runs a client with the container's files and network.

    The client stays outside the container's cgroup, and has CPU 0 before anything else.
    """
    enter = ["nsenter", f"--target={app.pid}", "--mount", "--net", "--root", "--wd"]
    return ["nice", "-n-20", "taskset", "-c", "0", *enter, *argv]


def ask(app, *argv):
    return app.node.run(*beside(app, *argv), check=False).stdout


def _number(pattern, text):
    return int(found[-1]) if (found := re.findall(pattern, text)) else 0


def _log(app):
    return app.cluster.logs(app.pod)


def _file(app, path):
    return app.node.run("cat", f"/proc/{app.pid}/root{path}", check=False).stdout


class Program(NamedTuple):
    archive: Callable
    image: str
    script: str
    work: Callable  # takes the running container, and returns a counter of the work done so far
    workers: Callable  # returns the CPUs that it has counted, or the workers that it has started
    client: tuple[str, ...] = ()
    privileged: bool = False


# One exclusive CPU is too few for testpmd's defaults, so both lcores share the CPU in its mask.
TESTPMD_ON_ONE_CPU = '--lcores "(0,1)@$(taskset -pc $$ | sed "s/.* //")"'
TESTPMD = (
    "exec dpdk-testpmd {} --no-huge -m 256 --no-pci --vdev net_null0 -- "
    "--total-num-mbufs 2048 --auto-start --stats-period 60"
)
_TESTPMD_PACKETS = """
import json, socket, sys
telemetry = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
telemetry.connect(f"/proc/{sys.argv[1]}/root/var/run/dpdk/rte/dpdk_telemetry.v2")
telemetry.recv(4096)
telemetry.send(b"/ethdev/stats,0")
print(json.loads(telemetry.recv(65536))["/ethdev/stats"]["ipackets"])
"""
_OVS = """
mkdir -p /etc/openvswitch /var/run/openvswitch
ovsdb-tool create
ovsdb-server --remote=punix:/var/run/openvswitch/db.sock --detach --pidfile
ovs-vsctl --no-wait init -- set Open_vSwitch . other_config:dpdk-init=true \
    other_config:dpdk-extra="--no-huge --legacy-mem -m 512 --no-pci" \
    other_config:per-port-memory=true \
    -- add-br br0 -- set bridge br0 datapath_type=netdev \
    -- add-port br0 null0 -- set interface null0 type=dpdk options:dpdk-devargs=net_null0
exec /usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk --unixctl=/var/run/ovs.ctl
"""
_OVS_STATISTICS = "ovs-appctl", "--target=/var/run/ovs.ctl", "dpif-netdev/pmd-stats-show"
_HAPROXY = """
cat >/tmp/config <<END
defaults
  mode http
  timeout client 5s
frontend front
  bind 127.0.0.1:8080
  stats uri /stats
  http-request return status 200 if { path / }
END
exec haproxy -f /tmp/config
"""
_JAVASCRIPT = """
print("processors " + java.lang.Runtime.getRuntime().availableProcessors());
for (var turn = 1; ; turn++) {
    for (var i = 0, list = []; i < 20000; i++) list.push({text: "x" + i});
    print("turn " + turn);
}
"""


def valkey_load(clients):
    # A request takes the server much longer than the client, so with many clients it never sleeps.
    request = "eval", "for i = 1, 20000 do end", "0"
    return "valkey-benchmark", "-q", "-c", str(clients), "-n", "1000000000", *request


def _named(pattern):
    return lambda app: sum(bool(re.match(pattern, task.name)) for task in tasks(app))


PROGRAMS = {
    "testpmd": Program(
        images.dpdk_archive,
        images.DPDK,
        TESTPMD.format(TESTPMD_ON_ONE_CPU),
        lambda app: _number(
            "[0-9]+",
            app.node.run("python3", "-Ic", _TESTPMD_PACKETS, str(app.pid), check=False).stdout,
        ),
        _named("dpdk-worker"),
    ),
    "ovs": Program(
        images.ovs_archive,
        images.OVS,
        _OVS,
        lambda app: sum(map(int, re.findall("received: ([0-9]+)", ask(app, *_OVS_STATISTICS)))),
        _named("pmd-"),
        privileged=True,  # it makes a tap device
    ),
    "valkey": Program(
        images.programs_archive,
        images.PROGRAMS,
        "cd /tmp; exec valkey-server --enable-debug-command yes",
        lambda app: _number("total_commands_processed:([0-9]+)", ask(app, "valkey-cli", "info")),
        _named("valkey-server|bio_|io_thd"),
        valkey_load(200),
    ),
    "haproxy": Program(
        images.programs_archive,
        images.PROGRAMS,
        _HAPROXY,
        lambda app: _number(
            r"\.req_tot\.[^:]*:[^:]*:[^:]*:([0-9]+)",
            ask(app, "/bin/wget", "-qO-", "http://127.0.0.1:8080/stats;typed"),
        ),
        _named("haproxy"),
        ("wrk", "-t1", "-c50", "-d1h", "http://127.0.0.1:8080/"),
    ),
    "openmp": Program(
        images.programs_archive,
        images.PROGRAMS,
        'yes "convert -size 400x400 xc:gray -blur 0x8 null:" | head -n 50000 >/tmp/jobs\n'
        "export OMP_PROC_BIND=true; exec gm batch -feedback on /tmp/jobs",
        lambda app: _log(app).count("PASS"),
        _named("gm"),
    ),
    "java": Program(
        images.java_archive,
        images.JAVA,
        f"exec java -jar /usr/share/java/js.jar -e '{_JAVASCRIPT}'",
        lambda app: _number("turn ([0-9]+)", _log(app)),
        lambda app: _number("processors ([0-9]+)", _log(app)),
    ),
    "go": Program(
        images.programs_archive,
        images.PROGRAMS,
        # The variable only makes Go print how many CPUs it has counted.
        "GODEBUG=schedtrace=60000 exec gojq -nr "
        "'range(1; 1e9) | ([range(10000) | tostring] | length) as $n | \"turn \\(.)\"'",
        lambda app: _number("turn ([0-9]+)", _log(app)),
        lambda app: _number("gomaxprocs=([0-9]+)", _log(app)),
    ),
}


def load(cluster, *programs):
    for archive in {program.archive for program in programs}:
        cluster.node.load_image(archive())


def manifest(name, program, cpu="1", mixed=True, **annotations):
    limits, command = {"memory": "900Mi"}, ["sh", "-c", program.script]
    spec = container(cpu=cpu, mixed=mixed, command=command, image=program.image, limits=limits)
    spec["securityContext"] = {"privileged": program.privileged}
    return pod(name, spec, annotations={f"nodeplugin.io/{k}": v for k, v in annotations.items()})


@contextlib.contextmanager
def client(app, argv):
    app.node.spawn("client", beside(app, *argv))
    try:
        yield
    finally:
        app.node.end("client", signal.SIGKILL)


@contextlib.contextmanager
def working(cluster, program, **options):
    """Run the program under its load, and yield its container once it has done some work."""
    [app] = real.run_pods(cluster, manifest("program", program, **options))
    wait_for(lambda: program.work(app), "the program to begin", 180)
    with client(app, program.client) if program.client else contextlib.nullcontext():
        yield app
    cluster.delete_pods("program")


def check_fares_as_in_a_plain_pod(cluster, program, seconds=7, cpu="1"):
    """Check that the program starts the same workers in a mixed pod, and none on the pool."""
    load(cluster, program)
    with working(cluster, program, cpu=cpu, mixed=False) as app:
        counted = program.workers(app)
        assert app.cpuset() == app.exclusive()
    with working(cluster, program, cpu=cpu) as app:
        assert program.workers(app) == counted > 0
        done, end, pool = program.work(app), time.monotonic() + seconds, app.shared()
        assert pool
        while time.monotonic() < end:
            assert on(app, pool) == []
            time.sleep(0.5)
        wait_for(lambda: program.work(app) > done, "more work")
    return counted


@contextlib.contextmanager
def reporting_daemon(cluster, config):
    """Run a daemon that has API access, and yield a function that gives a pod's Events."""
    credentials, resources = f"{node_config.DIRECTORY}/administrator", chart.RENDERED / "crds.yaml"
    cluster.node.write(credentials, KUBECONFIG.read_text())
    cluster.kubectl("apply", "-f", str(resources))
    try:
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        real.write_config(cluster.node, config)
        flags = "--fleet", "--namespace=default", f"--kubeconfig={credentials}"
        cluster.node.start_daemon("--config", real.CONFIG, *flags)
        real.wait_ready(cluster)
        yield lambda name: dict(fleet.events(cluster, name))
    finally:
        cluster.node.stop_daemon()
        cluster.kubectl("delete", "-f", str(resources))
