"""A second daemon checks its config, answers probes, and changes nothing until it has the lock."""

import socket

from tests.standins.pages import code, free_port, get
from tests.standins.rig import cpuset, eventually, kernel


def stand_by(rig, *flags, **options):
    """Start a second daemon, and return the first."""
    first = rig.daemon
    rig.spawn(*flags, **options)
    eventually(lambda: "waiting for the daemon" in rig.log())
    return first


def hand_over(rig, first):
    first.kill()
    rig.runtime.accept()
    rig.wait_ready()


def test_it_waits_for_the_first_ones_port(rig, port):
    flag = f"--metrics-address=127.0.0.1:{port}"
    hand_over(rig, stand_by(rig.start(None, flag), flag))
    eventually(lambda: code(port, "/readyz") == 200)
    assert rig.problems() == {}


def test_a_port_that_another_program_has_stops_nothing(rig, port):
    with socket.create_server(("127.0.0.1", port)):
        rig.start(None, f"--metrics-address=127.0.0.1:{port}")
        assert f"127.0.0.1:{port} (Address already in use)" in rig.problems()["metrics"]
    eventually(lambda: code(port, "/readyz") == 200)


def test_it_reads_config_and_cpus_afresh_when_it_takes_over(rig):
    app = rig.start({"sharedCpus": "2", "onChange": "move"}, prelude=kernel("6.12")).run()
    first = stand_by(rig, prelude=kernel("6.12"))
    rig.configure({"sharedCpus": "1,3", "onChange": "move"})
    rig.call("apply", grace=0)
    eventually(lambda: cpuset(app) == "1,3-5")
    before = len(rig.runtime.history[app.id])
    first.kill()
    rig.set_online("0,2-15")
    rig.runtime.accept()
    assert cpuset(rig.run(exclusive="6")) == "3,6"
    rig.wait_ready()
    assert rig.runtime.history[app.id][before:] in (["3-5"], [])  # on v1 the kernel does it


def test_it_touches_no_file(rig, port):
    def snapshot():
        paths = (path for top in (rig.run_dir, rig.state_dir) for path in (top, *top.rglob("*")))
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}

    rig.start().run()
    eventually(lambda: (rig.state_dir / "history.json").exists())
    (rig.run_dir / "offer.json").write_text('{"version": 2}')
    (rig.state_dir / "configs.json").write_text("{")
    before = snapshot()
    stand_by(rig, f"--metrics-address=127.0.0.1:{port}")
    assert [code(port, path) for path in ("/metrics", "/readyz")] == [200, 503]
    rig.daemon.terminate()
    assert (rig.daemon.wait(10), snapshot()) == (0, before)


def test_its_own_probe_passes_while_its_config_loads(rig):
    port = free_port()
    first = stand_by(rig.start(), f"--metrics-address=127.0.0.1:{port}")
    assert [code(port, path) for path in ("/healthz", "/standbyz", "/readyz")] == [200, 200, 503]
    rig.configure("sharedCpu: 3")
    eventually(lambda: "sharedCpu" in get(port, "/standbyz")[1])
    assert code(port, "/standbyz") == 503
    hand_over(rig, first)
    assert (code(port, "/standbyz"), cpuset(rig.run())) == (200, "2-5")
