"""The daemon as a device plugin: its tickets, its gate and its registration with the kubelet."""

import asyncio
import itertools
import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeplugin import names
from nodeplugin.kubelet import rpc
from nodeplugin.stubs import deviceplugin_pb2 as api
from tests.standins.preludes import openshift_marker
from tests.standins.rig import RESOURCE, cpuset, eventually, eventually_equal

EVERY_RESOURCE = {*names.DEFAULT_RESOURCES, names.BUDGET_RESOURCE}


def test_tickets_and_their_mount(rig):
    rig.start({"sharedCpus": "2-3", "maxContainers": 3})
    assert set(rig.kubelet.plugins) == EVERY_RESOURCE
    assert len({plugin.path for plugin in rig.kubelet.plugins.values()}) == 3
    plugin = rig.kubelet.plugins[RESOURCE]
    assert plugin.options.pre_start_required
    # Scenario 16: the list is compared byte for byte, so it has no topology field at all.
    want = api.Devices(devices=[{"id": str(n), "health": "Healthy"} for n in range(3)])
    assert plugin.lists == [want.SerializeToString()]
    directory = rig.run_dir / "tickets" / RESOURCE / "1"
    mount = api.Mount(container_path="/run/shared-cpus", host_path=str(directory), read_only=True)
    assert plugin.allocate("1").mounts[0] == mount  # the other is its blocker
    shutil.rmtree(rig.run_dir / "tickets")  # as a reboot does
    assert (plugin.gate("1"), directory.is_dir()) == (None, True)
    assert "not ours" in plugin.gate("../../etc")

    budget = rig.kubelet.plugins[names.BUDGET_RESOURCE]
    assert len(eventually(lambda: budget.devices)) == 200
    assert budget.allocate(*map(str, range(20))).mounts[0].host_path == f"{rig.run_dir}/budget/20"
    wish = api.PreferenceRequest(containers=[{"available": ["100", "9", "10"], "size": 2}])
    preferred = api.IdsPerContainer.FromString(budget.call("GetPreferredAllocation", wish))
    assert preferred.containers[0].ids == ["9", "10"]


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["kubelet", "runtime", "daemon"])), ids=" ".join
)
def test_starts_in_any_order(rig, order):
    """Scenario 3."""
    rig.kubelet.refusals = 3
    for part in order:
        {"kubelet": rig.kubelet.start, "runtime": rig.runtime.listen, "daemon": rig.spawn}[part]()
        if part == "daemon":
            eventually(lambda: rig.status())
    eventually(lambda: set(rig.kubelet.plugins) == EVERY_RESOURCE)
    assert rig.tickets() == []
    rig.runtime.accept()
    rig.wait_ready()
    assert [
        len(api.Devices.FromString(each).devices) for each in rig.kubelet.plugins[RESOURCE].lists
    ] == [256]


def test_registers_again_after_every_way_of_losing_the_kubelet(rig):
    rig.start()
    rig.runtime.close()  # registration must not wait for NRI
    for lose in (
        rig.kubelet.restart,
        lambda: rig.kubelet.plugins[RESOURCE].stream.cancel(),
        lambda: rig.kubelet.plugins[RESOURCE].path.unlink(),
        lambda: (rig.kill(), rig.spawn()),
    ):
        before = rig.kubelet.plugins[RESOURCE]
        lose()
        eventually(lambda old=before: rig.kubelet.plugins.get(RESOURCE, old) is not old)
        assert [ticket.health for ticket in eventually(lambda: rig.tickets())] == ["Healthy"] * 256
        eventually(lambda: "runtime" in (rig.kubelet.plugins[RESOURCE].gate("0") or ""))


def test_a_second_daemon_waits_for_the_first(rig):
    """Scenario 4."""
    app = rig.start().run()
    plugin = rig.kubelet.plugins[RESOURCE]
    first = rig.stand_by()
    assert rig.kubelet.plugins[RESOURCE] is plugin
    first.terminate()
    assert first.wait(10) == 0
    assert rig.runtime.accept() == []
    rig.wait_ready()
    assert (rig.kubelet.plugins[RESOURCE].gate("0"), cpuset(app)) == (None, "2-5")


def test_a_pool_that_stops_being_reserved_closes_the_gate_until_it_is(rig):
    rig.start()
    for allocatable, reason in ((range(3, 16), 'reservedSystemCPUs: "0-3"'), (range(4, 16), None)):
        rig.kubelet.restart(allocatable)
        eventually(
            lambda why=reason: (
                rig.tickets()
                and (why in (rig.status()["reason"] or "") if why else rig.status()["ready"])
            )
        )
        assert (rig.kubelet.plugins[RESOURCE].gate("0") is None) == (reason is None)


def test_a_wrong_kubelet_directory_is_named_and_stops_nothing(rig):
    """Scenario 26b."""
    rig.start(None, f"--kubelet-dir={rig.root}/elsewhere")
    assert cpuset(rig.run()) == "2-5"
    assert f"{rig.root}/elsewhere/pod-resources/kubelet.sock" in rig.problems()["pod_resources"]


@pytest.mark.parametrize(
    ("flag", "why"),
    [
        ("--kubelet-dir=", "is empty"),
        (f"--device-plugin-dir=/{'long' * 25}", "over 107 bytes"),
        ("--shared-cpus=2-3,200", "CPU 200"),
        ("--idx=100", '"100"'),
    ],
)
def test_bad_flags_are_refused_at_the_start(rig, flag, why):
    """Scenarios 26 and 27."""
    assert rig.spawn(flag).wait(20) == 2
    assert why in rig.log()
    assert not rig.run_dir.exists()


def test_openshifts_own_resource_is_left_to_its_kubelet(rig):
    rig.start(prelude=openshift_marker(rig.config_file))
    assert set(rig.kubelet.plugins) == EVERY_RESOURCE - {names.OPENSHIFT_RESOURCE}


def test_systemd_hears_from_it_and_logs_can_be_json(rig):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(rig.root / "notify"))
        manager.settimeout(20)
        variables = {"NOTIFY_SOCKET": str(rig.root / "notify"), "WATCHDOG_USEC": "200000"}
        rig.spawn("--log-format=json", env=os.environ | variables)
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        rig.daemon.terminate()
        assert b"STOPPING=1" in iter(lambda: manager.recv(99), None)
    assert rig.daemon.wait(10) == 0
    assert json.loads(rig.log().splitlines()[0])["message"] == "starting; pools: default (2-3)"


def test_our_calls_name_localhost_and_not_the_sockets_path(rig):
    """Scenario 21, checked on the bytes that the daemon sends.

    The real kubelets in tests/cluster cover calls in the other direction.
    """
    path = rig.root / "strict.sock"
    with socket.socket(socket.AF_UNIX) as server, ThreadPoolExecutor(1) as thread:
        server.bind(str(path))
        server.listen()
        call = thread.submit(asyncio.run, rpc.call(path, "/a.B/C", None, 1))
        with server.accept()[0] as connection:
            connection.sendall(bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))  # HTTP/2's empty SETTINGS
            assert "Deadline" in str(call.exception())
            sent = connection.recv(65536)
    assert b":authority\x09localhost" in sent


def test_each_registration_has_a_new_socket_and_leaves_none(rig):
    rig.start()
    first = rig.kubelet.plugins[RESOURCE]
    first.stream.cancel()
    eventually(lambda: rig.kubelet.plugins[RESOURCE] is not first and rig.tickets())
    rig.restart()
    current = {plugin.path for plugin in rig.kubelet.plugins.values()}
    eventually_equal(lambda: set(rig.kubelet.plugin_dir.glob("nodeplugin*")), current)
