"""What the README's one line does for Debian's programs, against a plain Guaranteed pod."""

import statistics
import time
from functools import partial
from itertools import count, islice

from tests import programs as debian
from tests import real
from tests.benchmarks import ways
from tests.benchmarks.figures import Figure, median_and_interval

# A program's speed differs more from start to start than over time, so each round has new pods.
# Rounds go on until the interval is narrow, wherever it lies.
FEWEST_ROUNDS, MOST_ROUNDS = 10, 40
NARROW_INTERVAL = 2  # in percent, from end to end
MEASURED_SECONDS = 3
# The daemon needs this long to give a poller its CPU, and a JVM to compile its loop. The control
# plane, which shares its CPU with the clients, is busy with a new pod for a while too.
SETTLING_SECONDS = 6
VALKEY = debian.PROGRAMS["valkey"]._replace(client=())
SAVING_ROUNDS = 6
SAVED_KEYS = 1_000_000
SAVING_CLIENTS = (200, 16)  # with 16, the server runs out of requests now and then
SAVING_WAYS = ("a plain pod", "the one line", "bgsave-cpulist")
PLAIN, OURS, BY_HAND = SAVING_WAYS
_FIRST_IN_LINE = "nice", "-n-20", "python3", "-ISc"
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


def _rounds(choices, measure):
    """Yield the result of each choice, round after round. The order rotates, to cancel a drift."""
    for number in count():
        first = number % len(choices)
        yield {choice: measure(choice) for choice in choices[first:] + choices[:first]}


def _rate(cluster, name, mixed):
    program = debian.PROGRAMS[name]
    with debian.working(cluster, program, mixed=mixed) as app:
        readings = []
        for pause in (SETTLING_SECONDS, MEASURED_SECONDS):
            time.sleep(pause)
            began, done = time.monotonic(), program.work(app)
            readings.append(((began + time.monotonic()) / 2, done))
    (began, before), (ended, after) = readings
    return (after - before) / (ended - began)


def _compare(cluster, name):
    plain, ours, shares = 0, 0, []
    for rates in islice(_rounds((False, True), partial(_rate, cluster, name)), MOST_ROUNDS):
        plain, ours = plain + rates[False], ours + rates[True]
        shares.append(100 * rates[True] / rates[False])
        if len(shares) >= FEWEST_ROUNDS:
            share, low, high = median_and_interval(shares)
            if high - low <= NARROW_INTERVAL:
                break
    # The median would hide a loss that comes in few of the starts, so the total stands beside it.
    detail = (
        f"95%: {low:.1f} to {high:.1f}; total {100 * ours / plain:.1f}; "
        f"{len(shares)} rounds of {min(shares):.0f} to {max(shares):.0f}"
    )
    return Figure(f"{name}: work", share, "%", detail, at_least=99)


def programs():
    """Compare the work of seven programs in a mixed pod with that in a plain one."""
    with ways.planned_node() as cluster:
        real.start_daemon(cluster, {"sharedCpus": "0"})
        debian.load(cluster, *debian.PROGRAMS.values())
        for name in debian.PROGRAMS:
            yield _compare(cluster, name)


def _saving_latency(cluster, clients, way):
    """Return the p99 latency in ms of a saturated valkey over a BGSAVE, and the save's seconds."""
    # If valkey is told where to save, its child leaves as it is born.
    told = ' --bgsave-cpulist "$SHARED_CPUS"' if way == BY_HAND else ""
    valkey = VALKEY._replace(script=VALKEY.script + told)
    with debian.working(cluster, valkey, mixed=way != PLAIN) as app:
        debian.ask(app, "valkey-cli", "debug", "populate", str(SAVED_KEYS), "key", "200")
        with debian.client(app, debian.valkey_load(clients)):
            time.sleep(SETTLING_SECONDS)
            enter = "nsenter", f"--target={app.pid}", "--net"
            printed = app.node.run(*enter, *_FIRST_IN_LINE, _PROBE).stdout
    latencies = list(map(float, printed.split()))
    return statistics.quantiles(latencies, n=100, method="inclusive")[98], sum(latencies) / 1000


def bgsave():
    """Compare saturated valkey's p99 latency during BGSAVE with a plain pod's."""
    with ways.planned_node() as cluster:
        real.start_daemon(cluster, {"sharedCpus": "0"})
        debian.load(cluster, VALKEY)
        for clients in SAVING_CLIENTS:
            measure = partial(_saving_latency, cluster, clients)
            rounds = list(islice(_rounds(SAVING_WAYS, measure), SAVING_ROUNDS))
            runs = {way: [each[way] for each in rounds] for way in SAVING_WAYS}
            medians = {w: [*map(statistics.median, zip(*runs[w], strict=True))] for w in runs}
            plain = medians[PLAIN][0]
            for way in (OURS, BY_HAND):
                latency, seconds = medians[way]
                name = f"p99, {clients} clients, {way}"
                detail = f"{latency:.1f} against {plain:.1f} ms, in a save of {seconds:.1f} s"
                yield Figure(name, latency / plain, "x", detail, 0.5 if way == OURS else None)
