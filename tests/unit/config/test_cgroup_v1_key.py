"""The kubelet's key failCgroupV1, which is the only boolean among those that we read."""

import json

import pytest

from nodeplugin.discovery.kubelet import given_kubelet
from testbed import node_config
from tests.machines import write


@pytest.mark.parametrize(
    ("config", "flags", "want"),
    [
        ({"kind": "KubeletConfiguration"}, [], None),
        ({"kubeletconfig": {"failCgroupV1": True}}, [], True),
        ({"kubeletconfig": {"failCgroupV1": True}}, ["--fail-cgroupv1=false"], False),
        ({"kubelet-arg": ["fail-cgroupv1=false"]}, [], False),
        (node_config.kubelet("/run/a.sock"), [], False),
    ],
)
def test_it_is_read_from_each_kind_of_source(tmp_path, config, flags, want):
    file = write(tmp_path / "kubelet.json", json.dumps(config))
    assert given_kubelet(tmp_path, [file], flags).settings.fail_cgroup_v1 is want
