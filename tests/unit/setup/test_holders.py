"""Whom `setup` finds to hold exclusive CPUs, in each form of the kubelet's saved state."""

import json

import pytest

from nodeplugin.host import procfs
from nodeplugin.setup.journal import Services
from nodeplugin.setup.node import LocalNode
from tests.machines import write
from tests.standins.kubelet import Kubelet

RUNS, GONE = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "ab")
EMPTY = {"policyName": "static", "defaultCpuSet": "0-1"}
CONTAINERS = EMPTY | {"entries": {RUNS: {"app": "2-3"}, GONE: {"old": "6"}}}
PODS = EMPTY | {"podEntries": {RUNS: {"cpuSet": "2-5"}, GONE: {"cpuSet": "6"}}}


@pytest.fixture
def holders(host, short_path, monkeypatch):
    host.process("app", cgroup=f"/kubepods/pod{RUNS}/x")
    monkeypatch.setattr(procfs, "PROCFS", host.proc)

    def run(state):
        write(short_path / "cpu_manager_state", json.dumps(state))
        return LocalNode(Services("kubelet", str(short_path), ""), 1).exclusive_holders()

    return run


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("state", "want"),
    [
        (EMPTY, []),
        (CONTAINERS, [f"app of the pod with UID {RUNS} (CPUs 2-3)"]),
        (PODS, [f"the pod with UID {RUNS} (CPUs 2-5)"]),
    ],
)
def test_with_the_kubelet_away_its_state_names_the_pods_that_run(holders, state, wrapped, want):
    assert holders({"data": json.dumps(state), "dataChecksum": 7} if wrapped else state) == want


def test_a_pods_own_cpus_count_although_the_kubelet_lists_no_container_with_any(
    holders, short_path
):
    kubelet = Kubelet(short_path)
    kubelet.start()
    try:
        assert holders(CONTAINERS) == []
        assert holders(PODS) == [f"the pod with UID {RUNS} (CPUs 2-5)"]
    finally:
        kubelet.stop()
