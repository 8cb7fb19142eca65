"""Reading a machine's topology from sysfs, on captured and generated machines."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeplugin.host.sysfs import read_machine
from tests.machines import CAPTURES, SHARED, build_machine, capture_sysfs, cpus, write, write_sysfs


def test_matches_every_captured_machine(cli, tmp_path):
    machines = {
        write_sysfs(tmp_path, build_machine(cores=1, threads=2)): {
            "online": "0-3",
            "sockets": ["0,2", "1,3"],
            "numa": {"0": "0,2", "1": "1,3"},
            "l3": ["0,2", "1,3"],
            "cores": ["0,2", "1,3"],
        }
    }
    for name in CAPTURES:
        machines[capture_sysfs(name)] = json.loads((SHARED / f"topologies/{name}.json").read_text())
    for sysfs, want in machines.items():
        got = json.loads(cli("topology", "--sysfs", sysfs, "--json")[1])
        assert got == {key: want[key] for key in ("online", "sockets", "numa", "l3", "cores")}, (
            sysfs
        )
        code, drawing, _ = cli("topology", "--sysfs", sysfs)
        assert code == 0
        assert max(map(len, drawing.splitlines())) <= 80
        for core in want["cores"]:
            assert f"[{' '.join(map(str, cpus(core)))}]" in drawing, sysfs


@settings(max_examples=20)
@given(st.tuples(*[st.integers(1, 2)] * 5, st.booleans()), st.booleans())
def test_reads_generated_machines(shape, masks):
    machine = build_machine(*shape)
    with tempfile.TemporaryDirectory() as root:
        assert read_machine(write_sysfs(Path(root), machine, masks)) == machine


def test_offline_cpus_leave_every_list(tmp_path):
    write_sysfs(tmp_path, build_machine(cores=2, interleaved=True))
    (tmp_path / "devices/system/cpu/online").unlink()
    write(tmp_path / "devices/system/cpu/cpu0/online", 0)
    machine = read_machine(tmp_path)
    assert (machine.online, machine.offline) == (cpus("1-3"), cpus("0"))
    assert machine.sockets == machine.numa == {0: cpus("2"), 1: cpus("1,3")}


def test_distances_go_by_position_and_not_by_node_number(tmp_path):
    machine = replace(
        build_machine(), numa={2: cpus("0-7"), 33: cpus("8-15")}, distances={(2, 33): 16}
    )
    assert read_machine(write_sysfs(tmp_path, machine)).distance(2, 33) == 16


def test_a_machine_without_numa_is_placed_as_one_node(tmp_path):
    shutil.rmtree(write_sysfs(tmp_path) / "devices/system/node")
    machine = read_machine(tmp_path)
    assert (machine.numa, machine.nodes) == ({}, {0: cpus("0-15")})


@pytest.mark.parametrize("online", [None, "zero"])
def test_a_wrong_sysfs_is_bad_input(cli, tmp_path, online):
    if online:
        write(tmp_path / "devices/system/cpu/online", online)
    code, out, err = cli("topology", "--sysfs", tmp_path)
    assert (code, out) == (2, "")
    assert str(tmp_path) in err
