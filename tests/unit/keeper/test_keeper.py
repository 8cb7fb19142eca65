"""`nodeplugin keep`, beside a stand-in runtime."""

import contextlib
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeplugin.keeper.fields import Message, encode
from nodeplugin.nri.wire import WireError
from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import TWO_POOLS, write
from tests.standins.preludes import IMPORT_KEEPER, kernel
from tests.standins.rig import cpuset, eventually, quota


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
    assert (rig.runtime.events, rig.runtime.registration.plugin_name) == (0x80, "nodeplugin-keeper")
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


def test_the_daemon_sets_nothing_that_the_keeper_has(rig):
    app = rig.start().run()
    assert (len(updates(rig, app, "2-5", -1)), len(updates(rig, app, "4-5"))) == (0, 1)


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
