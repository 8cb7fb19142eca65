"""The webhook and the kubectl plugin in a large fleet, on a real API server.

Each node is a SharedCpuNode and a heartbeat. There are no Node objects, which would keep the
controller manager busy on the CPUs that are being timed.
"""

import base64
import contextlib
import http.client
import json
import re
import ssl
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import testbed
from nodeplugin import names
from nodeplugin.admission.steering import MAX_SHUNNED
from nodeplugin.apiserver import fleet as api
from testbed import certificates
from testbed.api import PORT
from testbed.namespace import ADDRESS
from tests import fleet as real_fleet
from tests.benchmarks.figures import Figure
from tests.benchmarks.relay import Relay
from tests.standins.webhook import serving
from tools import chart

FEW, MANY = 500, 5000
CONTAINERS = 8  # on each node
WRITERS = 4
REVIEW_SECONDS = 15  # long enough for the webhook's periodic work to count
QUIET_SECONDS = 60
COMMAND_SECONDS = 20  # a command is repeated, up to five times, until it has taken this long
LEASES = api.leases_path("default")


def scale():
    """Compare the webhook and kubectl nodeplugin at 5,000 nodes with 500, on a real API server."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with testbed.boot(node=False) as cluster:
        cluster.kubectl("apply", "-f", str(chart.RENDERED / "crds.yaml"))
        values = "--set=daemon.enabled=false,webhook.enabled=true,fleet.enabled=true"
        rights = chart.template(values, "-s=templates/webhook/account.yaml", namespace="default")
        cluster.kubectl("apply", "-f", "-", stdin=rights)
        token = cluster.kubectl("create", "token", "nodeplugin-webhook", "--namespace=default")
        tls.load_verify_locations(certificates.AUTHORITY)
        as_admin = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        as_admin.load_verify_locations(certificates.AUTHORITY)
        as_admin.load_cert_chain(certificates.CERTIFICATE, certificates.KEY)
        connect = partial(cluster.namespace.connect, ADDRESS, PORT, 90)

        def open_as_admin():
            connection = http.client.HTTPConnection(ADDRESS, PORT)
            connection.sock = as_admin.wrap_socket(connect(), server_hostname=ADDRESS)
            return connection

        with real_fleet.users(cluster) as (viewer, _), tempfile.TemporaryDirectory() as root:
            (account := Path(root)).joinpath("token").write_text(token)
            with contextlib.closing(Relay(account, connect, tls, ADDRESS)) as relay:
                yield from compare(open_as_admin, relay, account, viewer)


def compare(open_as_admin, relay, account, viewer):
    """Yield the figures. `account` holds the webhook's token, and the relay's certificate."""
    flags = f"--api-server={relay.url}", f"--service-account-dir={account}"
    (own := account / "webhook").mkdir()
    rows = []
    for numbers in (range(FEW), range(FEW, MANY)):
        _write(open_as_admin, numbers, _add_node)
        commands = [_time_command(viewer, name, numbers.stop) for name in ("status", "pods")]
        # With no namespace to look up, all of a review's time is the webhook's own.
        with serving(own, *flags, "--fleet", "--any-namespace") as webhook:
            rows.append((*_time_reviews(webhook), *commands))
            if numbers.stop == MANY:
                before = relay.bytes_read
                changed = _beat_for_a_minute(open_as_admin)
                time.sleep(2)
                read, peak = relay.bytes_read - before, _peak_mib(webhook.pid)
    goals = (
        ("Admitting a pod, median", "ms", 2),
        ("Admitting a pod, p99", "ms", 2),
        ("kubectl nodeplugin status", "s", 12),
        ("kubectl nodeplugin pods", "s", 12),
    )
    for (name, unit, goal), few, many in zip(goals, *rows, strict=True):
        detail = f"{many:.2f} against {few:.2f} {unit}"
        yield Figure(f"{name}, {MANY:,} against {FEW}", many / few, "x", detail, goal)
    yield Figure(f"The webhook's peak memory at {MANY:,}", peak, "MiB", at_most=100)
    # Each change comes wrapped in an event. Less than the changes would mean that some were missed.
    detail = f"{read / 2**20:.2f} against {changed / 2**20:.2f} MiB of heartbeats"
    yield Figure("Read in a quiet minute, against the changes", read / changed, "x", detail, 1.2, 1)


def _write(open_as_admin, numbers, write):
    """Call `write` for each number, over a few connections. Return the sum of what it returns."""

    def work(share):
        with contextlib.closing(open_as_admin()) as connection:
            return sum(write(partial(_call, connection), number) for number in share)

    with ThreadPoolExecutor(WRITERS) as threads:
        return sum(threads.map(work, (numbers[first::WRITERS] for first in range(WRITERS))))


def _call(connection, method, path, body):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connection.request(method, path, json.dumps(body).encode(), {"Content-Type": kind})
    answer = (response := connection.getresponse()).read()
    if response.status >= 300:
        raise RuntimeError(f"{method} {path}: {response.status} {answer[:400]}")
    return answer


def _add_node(call, number):
    name = f"node-{number:04}"
    head = {"apiVersion": names.FLEET_API, "kind": "SharedCpuNode", "metadata": {"name": name}}
    call("POST", api.NODES, head)
    call("PATCH", f"{api.NODES}/{name}/status", {"status": _status(number)})
    metadata = {"name": api.heartbeat_name(name), "labels": {api.HEARTBEAT_LABEL: "true"}}
    # The heartbeats last for the whole run, so that nothing has to write while a figure is timed.
    spec = {"holderIdentity": name, "leaseDurationSeconds": 3600, "renewTime": _now()}
    return len(call("POST", LEASES, {"metadata": metadata, "spec": spec}))


def _status(number):
    """Make nodes differ in their budgets. So many are full that both fleets shun the most."""
    is_full = number % (FEW // MAX_SHUNNED) == 0
    pool = {"cpus": "2-3", "containers": CONTAINERS // 2, "budgetTotal": 200}
    pool["maxContainers"] = CONTAINERS // 2 if is_full else 100
    entry = {"namespace": "ran", "container": "app", "state": "bound", "pool": "numa0"}
    entry |= {"exclusive": "4-7", "shared": "2-3", "reason": "local to NUMA node 0"}
    return {
        "version": "0",
        "leaseNamespace": "default",
        "conditions": [{"type": kind, "status": "True"} for kind in ("Ready", "Healthy")],
        "pools": [
            pool | {"name": f"numa{side}", "budgetUsed": number * (7 + 4 * side) % 40 * 5}
            for side in range(2)
        ],
        "containerCount": CONTAINERS,
        "containers": [entry | {"pod": f"du-{number}-{n}"} for n in range(CONTAINERS)],
    }


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"


def _beat_for_a_minute(open_as_admin):
    """Renew the heartbeats at their real rate, if the server keeps up. Return the bytes changed."""
    began, gap = time.monotonic(), api.HEARTBEAT_SECONDS / MANY

    def beat(call, turn):
        time.sleep(max(began + turn * gap - time.monotonic(), 0))
        if time.monotonic() > began + QUIET_SECONDS:
            return 0
        path = f"{LEASES}/{api.heartbeat_name(f'node-{turn % MANY:04}')}"
        return len(call("PATCH", path, {"spec": {"renewTime": _now()}}))

    return _write(open_as_admin, range(int(QUIET_SECONDS / gap)), beat)


def _time_command(viewer, command, nodes):
    seconds, word = [], " ready " if command == "status" else " bound"
    while len(seconds) < 5 and sum(seconds) < COMMAND_SECONDS:
        began = time.perf_counter()
        _, printed = viewer.run(command)
        seconds.append(time.perf_counter() - began)
        assert printed.count(word) == nodes * (1 if command == "status" else CONTAINERS), printed[
            :999
        ]
    return statistics.median(seconds)


def _time_reviews(webhook):
    """Return the median and the p99, in ms, of the two calls that admit a pod."""
    request = {"uid": "1", "namespace": "ran", "object": testbed.pod("du")}
    with contextlib.closing(webhook.connect()) as connection:

        def admit():
            began = time.perf_counter()
            changed, checked = (
                _call(connection, "POST", path, {"request": request})
                for path in ("/mutate", "/validate")
            )
            milliseconds = (time.perf_counter() - began) * 1000
            assert json.loads(checked)["response"]["allowed"]
            patch = base64.b64decode(json.loads(changed)["response"].get("patch", ""))
            shunned = [int(number) for number in re.findall(rb"node-(\d+)", patch)]
            # The figure counts only while the webhook shuns the full nodes, and no others.
            is_right = shunned and not any(number % (FEW // MAX_SHUNNED) for number in shunned)
            return milliseconds if is_right else None

        testbed.wait_for(admit, "the webhook to read the fleet", 120)
        samples, ends_at = [], time.monotonic() + REVIEW_SECONDS
        while time.monotonic() < ends_at:
            samples.append(admit())
            time.sleep(0.002)
    assert all(samples), "the webhook lost its view of the fleet"
    return statistics.median(samples), statistics.quantiles(samples, n=100)[98]


def _peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
