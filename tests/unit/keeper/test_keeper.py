"""`nodeplugin keep`, beside a stand-in runtime."""

import contextlib
import signal
import subprocess
import sys
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeplugin.cpuset import CpuSet
from nodeplugin.keeper.fields import Message, encode
from nodeplugin.nri.wire import WireError
from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import TWO_POOLS, write
from tests.standins.preludes import IMPORT_KEEPER, kernel
from tests.standins.rig import cpuset, eventually, quota
from tests.standins.runtime import RefusedError


@pytest.fixture
def take_daemons_place(rig):
    """Return a function that kills the daemon, starts a keeper and returns the keeper's process."""

    def start():
        rig.kill()
        keeper = rig.spawn_keeper()
        assert rig.runtime.accept(parts=2) == []
        return keeper

    return start


def updates(rig, container, cpus="", quota=0):
    requested = nri.Resources(cpu={"cpus": cpus, "quota": {"value": quota}})
    event = nri.Event(container=container, requested=requested)
    return nri.Updates.FromString(rig.runtime.call("UpdateContainer", event)).update


def test_it_holds_pools_and_quotas_and_sets_nothing_else(rig, dra, take_daemons_place):
    dra.start(TWO_POOLS)
    app, plain = rig.run(), rig.run(exclusive="6", mixed=False)
    claimed = dra.run(dra.prepared("du", "numa1"), exclusive="12")
    keeper = take_daemons_place()
    assert (rig.runtime.events, rig.runtime.registration.plugin_name) == (
        0x28A,
        "nodeplugin-keeper",
    )
    for container, cpus in ((app, "4-5"), (plain, "6"), (claimed, "12")):
        rig.runtime.update(container, cpus, quota=100_000)
    assert [cpuset(each) for each in (app, plain, claimed)] == ["2-5", "6", "10-12"]
    assert [quota(each) for each in (app, plain, claimed)] == [-1, 100_000, -1]
    assert (len(updates(rig, app, "2-5", -1)), len(updates(rig, app))) == (0, 0)
    assert updates(rig, app, "6-7")[0].linux.resources.cpu.cpus == "2-3,6-7"
    rig.runtime.link.socket.sendall(b"\0\0\0\1\xff\xff\xff\xff")
    rig.runtime.name = "cri-o"
    rig.runtime.accept()
    assert updates(rig, app, "2-3")[0].linux.resources.cpu.cpus == "2-5"
    keeper.terminate()
    assert keeper.wait(10) == 0


def test_in_a_move_it_holds_both_pools(rig, take_daemons_place):
    app = rig.start(TWO_POOLS, prelude=kernel("6.12")).run()
    with rig.begin("drain", pool="numa0", grace=600):
        eventually(lambda: cpuset(app) == "2-5,10-11")
    take_daemons_place()
    assert updates(rig, app, "4-5")[0].linux.resources.cpu.cpus == "2-5,10-11"


@pytest.mark.parametrize("record", ["", "[]", '{"version": 2}', '{"version": 1, "grant": 1}'])
def test_a_record_of_no_use_lets_the_update_through(rig, take_daemons_place, record):
    app = rig.start().run()
    take_daemons_place()
    file = rig.run_dir / f"grants/{app.id}.json"
    # This good record is outside the grants, and no container id may lead to it.
    file.rename(rig.run_dir / "outside.json")
    write(file, record)
    assert len(updates(rig, app, "4-5")) == 0
    assert len(updates(rig, nri.Container(id="../outside"), "4-5")) == 0
    assert "cannot use the record" in rig.log()


def creation(runtime, container):
    event = nri.Event(pod=runtime.pods[container.pod_sandbox_id], container=container)
    return runtime.call("CreateContainer", event)


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_it_refuses_only_what_a_hung_or_dead_daemon_has_not_placed(rig, dra, fate):
    cdi_id = dra.start(TWO_POOLS).prepared("du", "numa0")
    placed = rig.runtime.run(rig.allocated(rig.container(), 7))
    unplaced = rig.allocated(rig.container(), 8), dra.container(cdi_id)
    rig.spawn_keeper()
    to_keeper = rig.runtime.accept_beside()
    rig.daemon.send_signal(fate)
    for container in unplaced:
        with pytest.raises(RefusedError, match="wait-for-nodeplugin: the daemon does not answer"):
            creation(to_keeper, container)
    for container in (placed, rig.container(mixed=False)):
        assert creation(to_keeper, container) == b""


def test_ahead_of_a_daemon_that_is_well_it_refuses_nothing_and_connects_again_once(rig):
    unplaced = rig.start().allocated(rig.container(), 7)
    rig.spawn_keeper()
    assert creation(rig.runtime.accept_beside(), unplaced) == b""
    again = rig.runtime.accept_beside()
    assert [creation(again, unplaced) for _ in range(3)] == [b""] * 3


def test_the_daemon_sets_nothing_that_the_keeper_has(rig):
    app = rig.start().run()
    assert (len(updates(rig, app, "2-5", -1)), len(updates(rig, app, "4-5"))) == (0, 1)


@pytest.mark.parametrize("runtime", ["containerd", "cri-o"])
def test_in_either_order_no_field_is_set_by_both(rig, runtime):
    rig.runtime.name = runtime
    app = rig.start(TWO_POOLS).run()
    rig.spawn_keeper()
    both = rig.runtime, rig.runtime.accept_beside()
    sent = ("", "4-5", "2-5", "6-7", "4-6", "2-3")
    for order, cpus, asked, has in product(
        (both, both[::-1]), sent, (0, -1, 100_000), (-1, 100_000)
    ):
        app.linux.resources.cpu.quota.value = has
        request, fields = nri.Resources(cpu={"cpus": cpus, "quota": {"value": asked}}), []
        for plugin in order:  # each sees the request as the one before has left it
            event = nri.Event(container=app, requested=request)
            for update in nri.Updates.FromString(plugin.call("UpdateContainer", event)).update:
                fields += [field.name for field, _ in update.linux.resources.cpu.ListFields()]
                request.MergeFrom(update.linux.resources)
        assert len(fields) == len(set(fields)), (cpus, asked, has)
        assert CpuSet.parse("2-3") <= CpuSet.parse(request.cpu.cpus)
        assert (request.cpu.quota.value or has) == -1


def test_it_imports_no_large_library():
    program = IMPORT_KEEPER + "import sys; print(*{m.partition('.')[0] for m in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "socket" in loaded
    assert not loaded & {"grpc", "google", "asyncio", "msgspec", "yaml"}


@given(st.text(), st.integers(-(2**63), 2**63 - 1), st.binary())
def test_its_encoding_is_protobufs(cpus, value, junk):
    theirs = nri.Resources(cpu={"cpus": cpus, "quota": {"value": value}})
    ours = encode((2, encode((6, cpus), (2, encode((1, value))))))
    assert nri.Resources.FromString(ours) == theirs
    read = Message(theirs.SerializeToString()).inner(2)
    assert (read.text(6), read.inner(2).number(1)) == (cpus, value)
    with contextlib.suppress(WireError):  # junk may raise this error and no other
        Message(junk).inner(1, 2).text(1)
