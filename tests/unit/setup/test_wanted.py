"""The files that `setup` wants on a node, and the nodes on which it refuses to act."""

import json

import pytest

from nodeplugin.config.kubelet.settings import KubeletSettings
from nodeplugin.cpuset import NO_CPUS
from nodeplugin.discovery.kubelet import Kubelet
from nodeplugin.host import procfs
from nodeplugin.planning.cores import CoreRequest, propose
from nodeplugin.planning.target import Target
from nodeplugin.setup import wanted
from nodeplugin.setup.edits import CannotActError
from tests.machines import build_machine, write


@pytest.mark.parametrize(("version", "mask"), [((1, 9), ""), (None, ""), ((1, 6), "0000fefe")])
def test_irqbalance_gets_its_ban_under_the_name_that_it_knows(monkeypatch, tmp_path, version, mask):
    monkeypatch.setattr(wanted, "installed_version", lambda _: version)
    monkeypatch.setattr(wanted, "show", lambda *_: {"LoadState": "loaded"})
    monkeypatch.setattr(procfs, "PROCFS", tmp_path)
    plan = propose(build_machine(cores=4, threads=2), NO_CPUS, CoreRequest(1, "numa", 1))
    files = wanted.host_part(plan, Target(cgroup_version=1), tmp_path).files
    stem = "/etc/systemd/system/irqbalance.service.d/90-nodeplugin"
    assert {path: file.data.decode() for path, file in files.items()} == {
        f"{stem}.conf": f"[Service]\nEnvironmentFile=-{stem}.env\n",
        f"{stem}.env": f"IRQBALANCE_BANNED_CPUS={mask}\nIRQBALANCE_BANNED_CPULIST=1-7,9-15\n",
    }


@pytest.fixture
def daemon_files(monkeypatch, tmp_path):
    """Return a function that gives the daemon's files for claims, by the kubelet's credentials."""
    monkeypatch.setattr(wanted, "_own_command", lambda: "/usr/local/bin/nodeplugin")

    def run(user):
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "a", "user": user}],
        }
        places = {"kubeconfig": str(write(tmp_path / "kubeconfig", json.dumps(config)))}
        kubelet = Kubelet(KubeletSettings(), "/var/lib/kubelet", places=places)
        return wanted.daemon_part(kubelet, Target(dra=True), {"config.yaml": ""}).files

    return run


def test_the_daemon_gets_the_kubelets_kubeconfig_only_if_it_can_use_it(daemon_files, tmp_path):
    drop_in = daemon_files({"token": "t"})[
        "/etc/systemd/system/nodeplugin.service.d/90-nodeplugin.conf"
    ]
    assert f"--kubeconfig={tmp_path}/kubeconfig" in drop_in.data.decode()
    with pytest.raises(CannotActError, match=r'(?s)--no-daemon.*DaemonSet.*"exec"'):
        daemon_files({"exec": {"command": "aws"}})
