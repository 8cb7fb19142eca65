"""Metrics and health, from a real daemon between stand-ins. tests/cluster runs promtool."""

import contextlib
import socket
from pathlib import Path

import pytest

from nodeplugin.daemon.reporting.http import MAX_CONNECTIONS
from tests.machines import TWO_POOLS, write
from tests.standins.pages import get, scrape
from tests.standins.rig import eventually, eventually_equal
from tests.standins.runtime import RefusedError


def test_the_metrics_count_what_happens(rig, port):
    rig.start(TWO_POOLS, f"--metrics-address=127.0.0.1:{port}")
    at_start = scrape(port)
    first = rig.run(rig.pod("secret-name"), "4-5", budget=50)
    with pytest.raises(RefusedError):
        rig.run(rig.pod(pool="secret-pool"), "6")
    write(rig.runtime.cgroup(first) / "cpu.stat", "nr_periods 9\nnr_throttled 3")
    write(rig.runtime.cgroup(first) / "nodeplugin-budget/cpu.stat", "nr_throttled 7")
    assert scrape(port)["pool_budget_cpus numa0"] == 0.5
    rig.call("drain", pool="numa0", grace=0, force=True)
    rig.runtime.close()
    eventually(lambda: get(port, "/readyz")[0] == 503)
    assert (get(port, "/healthz")[0], scrape(port)["nri_connected"]) == (200, 0)
    rig.runtime.slip_in(rig.container(rig.pod(pool="secret-pool"), "7"))
    rig.runtime.slip_in(rig.container(exclusive="12"))
    rig.runtime.listen()
    rig.runtime.accept()
    eventually(lambda: get(port, "/readyz") == (200, "ready\n"))
    rig.runtime.stop(first)

    want = {
        "ready": 1,
        "nri_connections_total": 2,
        "grants_total first_choice": 2,
        "refusals_total no_pool": 1,
        "containers_waiting": 1,
        "containers_without_pool": 1,
        "problems without_pool": 1,
        "repairs_total adopted": 1,
        "moves_total done": 1,
        "pool_cordoned numa0": 1,
        "pool_containers numa1": 1,
        "pool_cpus numa1": 2,
        # numa0 keeps this count, though the throttled container has moved and ended.
        "pool_throttled_periods_total numa0": 3,
        "pool_throttled_periods_total numa1": 0,
        "pool_budget_throttled_periods_total numa0": 7,
        "nri_request_duration_seconds_count CreateContainer": 2,
    }
    eventually_equal(lambda: {k: v for k, v in scrape(port).items() if k in want}, want)
    values = scrape(port)
    assert 0 < values["nri_request_duration_seconds_sum CreateContainer"] < 4
    assert "secret" not in str(values)
    assert all(name.startswith(("problems", "nri_request")) for name in values.keys() - at_start)
    assert "psutil" not in Path(f"/proc/{rig.daemon.pid}/maps").read_text()


def test_no_client_can_shut_out_a_probe(rig, port):
    rig.start(None, f"--metrics-address=127.0.0.1:{port}")
    with contextlib.ExitStack() as stack:
        for junk in [b"\xff\r\n\r\n", b"x" * 100_000, *[b"GET /"] * 2 * MAX_CONNECTIONS]:
            with contextlib.suppress(ConnectionError):
                stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(junk)
        assert get(port, "/healthz?verbose") == (200, "ok\n")
    assert get(port, "/readyz", "HEAD") == (200, "")
    assert [get(port, "/")[0], get(port, "/metrics", "POST")[0]] == [404, 405]
