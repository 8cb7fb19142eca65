"""A second daemon checks its config, answers probes, and changes nothing until it has the lock."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeplugin.stubs import nri_pb2 as nri
from tests.standins.pages import code, get
from tests.standins.preludes import kernel
from tests.standins.rig import cpuset, eventually, eventually_equal
from tests.standins.runtime import RefusedError


def test_it_waits_for_the_first_ones_port(rig, port):
    flag = f"--metrics-address=127.0.0.1:{port}"
    first = rig.start(None, flag).stand_by(flag)
    first.kill()
    rig.runtime.accept()
    rig.wait_ready()
    eventually(lambda: code(port, "/readyz") == 200)
    assert rig.problems() == {}


def test_a_port_that_another_program_has_stops_nothing(rig, port):
    with socket.create_server(("127.0.0.1", port)):
        rig.start(None, f"--metrics-address=127.0.0.1:{port}")
        rig.wait_problem("metrics", f"127.0.0.1:{port} (Address already in use)")
    eventually(lambda: code(port, "/readyz") == 200)


def test_it_reads_config_and_cpus_afresh_when_it_takes_over(rig):
    app = rig.start({"sharedCpus": "2", "onChange": "move"}, prelude=kernel("6.12")).run()
    first = rig.stand_by(prelude=kernel("6.12"))
    rig.configure({"sharedCpus": "1,3", "onChange": "move"})
    rig.call("apply", grace=0)
    eventually(lambda: cpuset(app) == "1,3-5")
    rig.wait_remembered("1,3")  # or the next daemon would first ask the kubelet about these CPUs
    before = len(rig.runtime.history[app.id])
    rig.set_online("0,2-15")
    first.kill()
    rig.runtime.accept()
    assert cpuset(rig.run(exclusive="6")) == "3,6"
    rig.wait_ready()
    # On cgroup v1, the kernel itself takes an offline CPU out of the cpuset.
    assert rig.runtime.history[app.id][before:] in (["3-5"], [])


def test_it_touches_no_file(rig, port):
    def snapshot():
        paths = (path for top in (rig.run_dir, rig.state_dir) for path in (top, *top.rglob("*")))
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}

    rig.start().run()
    eventually(lambda: (rig.state_dir / "history.json").exists())
    (rig.run_dir / "offer.json").write_text('{"version": 2}')
    (rig.state_dir / "configs.json").write_text("{")
    before = snapshot()
    rig.stand_by(f"--metrics-address=127.0.0.1:{port}")
    eventually_equal(lambda: [code(port, path) for path in ("/metrics", "/readyz")], [200, 503])
    rig.daemon.terminate()
    assert (rig.daemon.wait(10), snapshot()) == (0, before)


def test_its_own_probe_passes_while_its_config_loads(rig, port):
    first = rig.start().stand_by(f"--metrics-address=127.0.0.1:{port}")
    eventually(lambda: code(port, "/standbyz") and "NRI" in get(port, "/standbyz")[1])
    rig.runtime.accept()
    eventually(lambda: code(port, "/standbyz") == 200)
    assert [code(port, path) for path in ("/healthz", "/readyz")] == [200, 503]
    rig.configure("sharedCpu: 3")
    eventually(lambda: "sharedCpu" in get(port, "/standbyz")[1])
    assert code(port, "/standbyz") == 503
    first.kill()
    eventually(lambda: code(port, "/readyz") == 200)
    assert (code(port, "/standbyz"), cpuset(rig.run())) == (200, "2-5")


def test_it_passes_what_the_first_has_placed_and_takes_over_on_the_same_connection(rig):
    early = rig.start().run(exclusive="7")
    first = rig.stand_by()
    second = rig.runtime.accept_beside()
    app, holder = rig.container(), rig.container(exclusive="3", mixed=False)
    for container in (app, holder):
        rig.runtime.create(container)
        assert second.create(container) == nri.CreateReply()
        rig.runtime.start(container)
        second.start(container)
    first.send_signal(signal.SIGSTOP)
    second.stop(early)
    rig.runtime.link.close()
    rig.runtime.link = second.link
    with ThreadPoolExecutor(1) as thread:  # the runtime has given up on the first daemon
        creating = thread.submit(second.create, late := rig.container(exclusive="6"))
        time.sleep(0.2)
        first.kill()
        creating.result()
    rig.wait_ready()
    assert (cpuset(app), cpuset(late), rig.files(late)["shared"]) == ("2,4-5", "2,6", "2")
    assert {each["id"] for each in rig.status()["containers"]} == {app.id, late.id}
    assert list(rig.problems()) == ["pool_cpu_taken"]


def test_when_it_is_called_first_it_refuses_and_goes_behind(rig):
    rig.start().stand_by()
    second = rig.runtime.accept_beside()
    with pytest.raises(RefusedError, match="holds the lock has not placed it"):
        second.create(rig.container())
    assert second.accept() == []
    second.link.close()


def test_it_prepares_claims_for_the_first(rig, dra):
    dra.start({"pools": [{"name": "a", "cpus": 2, "maxContainers": 2}]})
    rig.stand_by(*dra.flags)
    second = rig.runtime.accept_beside()
    dra.driver = dra.meet()
    cdi_id = dra.prepared("du", "a", seat=7)
    eventually(lambda: dra.api.seats() == {"a": [0, 7]})
    app = dra.run(cdi_id)
    assert (cpuset(app), second.create(app)) == ("2,4", nri.CreateReply())
    rig.daemon.terminate()
    rig.daemon.wait(10)
    eventually((rig.run_dir / "wait-for-nodeplugin").exists)
    second.link.close()
