"""What the README's one line does for Debian's programs, against a plain Guaranteed pod."""

import statistics
import time

from tests import programs as debian
from tests import real
from tests.benchmarks import ways
from tests.benchmarks.figures import Figure

ROUNDS = 5
MEASURED_SECONDS = 3
# The daemon needs this long to give a poller its CPU, and a JVM to compile its loop.
SETTLING_SECONDS = dict.fromkeys(("testpmd", "ovs", "valkey", "java"), 6)
VALKEY = debian.PROGRAMS["valkey"]._replace(client=())
SAVING_ROUNDS = 3
SAVED_KEYS = 1_000_000
# This client starts a save, and prints in ms how long each of its requests takes until the end.
_PROBE = """
import socket, time
server = socket.create_connection(("127.0.0.1", 6379))
server.send(b"BGSAVE\\r\\n"); server.recv(99)
while True:
    began = time.perf_counter()
    server.send(b"INFO persistence\\r\\n")
    if b"rdb_bgsave_in_progress:0" in server.recv(65536): break
    print(1000 * (time.perf_counter() - began))
"""


def _in_turn(rounds, measure):
    """Return pairs of a plain and a mixed pod's figure. The order swaps, to cancel a drift."""
    found = [{m: measure(m) for m in (bool(n % 2), not n % 2)} for n in range(rounds)]
    return [(pair[False], pair[True]) for pair in found]


def _rate(cluster, name, mixed):
    program = debian.PROGRAMS[name]
    with debian.working(cluster, program, mixed=mixed) as app:
        readings = []
        for pause in (SETTLING_SECONDS.get(name, 1), MEASURED_SECONDS):
            time.sleep(pause)
            began, done = time.monotonic(), program.work(app)
            readings.append(((began + time.monotonic()) / 2, done))
    (began, before), (ended, after) = readings
    return (after - before) / (ended - began)


def programs():
    """Compare the work of seven programs in a mixed pod with that in a plain one."""
    with ways.planned_node() as cluster:
        real.start_daemon(cluster, {"sharedCpus": "0"})
        debian.load(cluster, *debian.PROGRAMS.values())
        for name in debian.PROGRAMS:
            pairs = _in_turn(ROUNDS, lambda mixed, name=name: _rate(cluster, name, mixed))
            share, margin = ways.mean_and_margin([100 * ours / plain for plain, ours in pairs])
            detail = f"95%: {margin:.1f} each way"
            yield Figure(f"{name}: work", share, "%", detail, at_least=99)


def _saving_latency(cluster, mixed):
    """Return the p99 latency in ms of a saturated valkey, over the whole of one BGSAVE."""
    with debian.working(cluster, VALKEY, mixed=mixed) as app:
        debian.ask(app, "valkey-cli", "debug", "populate", str(SAVED_KEYS), "key", "200")
        load = debian.PROGRAMS["valkey"].client
        with debian.client(app, load):
            time.sleep(SETTLING_SECONDS["valkey"])
            enter = "nsenter", f"--target={app.pid}", "--net"
            latencies = app.node.run(*enter, "nice", "-n-20", "python3", "-ISc", _PROBE).stdout
    return statistics.quantiles(map(float, latencies.split()), n=100, method="inclusive")[98]


def bgsave():
    """Compare saturated valkey's p99 latency during BGSAVE with a plain pod's."""
    with ways.planned_node() as cluster:
        real.start_daemon(cluster, {"sharedCpus": "0"})
        debian.load(cluster, VALKEY)
        pairs = _in_turn(SAVING_ROUNDS, lambda mixed: _saving_latency(cluster, mixed))
    plain, ours = map(statistics.median, zip(*pairs, strict=True))
    detail = f"{ours:.1f} against {plain:.1f} ms"
    yield Figure("p99 latency during BGSAVE", ours / plain, "x", detail, at_most=0.5)
