"""The unit and the DaemonSet, each installed in full in the guest, through a power cut."""

import json
from contextlib import contextmanager

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import container, node_config, pod, wait_for
from testbed.guest import machine
from testbed.runtime import CNI_CONFIG_DIR
from tests import real, releases, service
from tests.machines import TWO_POOLS

POOL_OF_NODE = {"0-7": "2-3", "8-15": "10-11"}


@contextmanager
def under_the_unit(cluster, scratch):
    node = cluster.node
    with service.without_the_launcher(node, scratch) as variables:
        with service.installed(cluster, TWO_POOLS, env=variables):
            yield
        assert node.sh("ls -d /usr/local/lib/nodeplugin /etc/systemd/system/nodeplugin* || :") == ""
        assert node.run("test", "-L", service.PROGRAM, check=False).returncode == 1


def under_the_daemonset(cluster, scratch):
    return releases.daemonset(cluster, f"--set-json=config={json.dumps(TWO_POOLS)}")


@pytest.fixture(scope="module", params=[under_the_daemonset, under_the_unit])
def daemon(request, cluster, tmp_path_factory):
    with request.param(cluster, tmp_path_factory.mktemp("install")):
        yield


def controller(kind, name, replicas, **spec):
    template = pod(name, container(cpu="2"), labels={"app": name})
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": template["spec"]},
            **spec,
        },
    }


def three_mixed_containers(cluster, but=()):
    """Wait for three mixed containers to run, check their pools, and return them.

    Ids in `but` do not count: until the kubelet reports again, pods still show the containers of
    the last boot.
    """

    def fresh():
        names = [
            each["metadata"]["name"]
            for each in cluster.api.get("/api/v1/namespaces/default/pods")["items"]
            for state in each["status"].get("containerStatuses", ())
            if "running" in state["state"] and state["containerID"].partition("://")[2] not in but
        ]
        return len(names) == 3 and sorted(names)

    apps = [real.Running(cluster, name) for name in wait_for(fresh, "three pods to run", 600, 2)]
    assert [app.pod.partition("-")[0] for app in apps] == ["stateful", "stateless", "stateless"]
    for app in apps:
        [local] = [p for cpus, p in POOL_OF_NODE.items() if app.exclusive() <= CpuSet.parse(cpus)]
        assert app.cpuset() == app.exclusive() | CpuSet.parse(local)
        assert app.file("shared") == local
        assert f"SHARED_CPUS={local}" in app.environment()
        assert app.quotas() == [None, None]
    return apps


def test_the_daemon_may_look_into_a_pods_network(cluster, daemon):
    network = node_config.pod_network() | {"name": "nic"}
    network["plugins"][0] |= {"type": "host-device", "device": machine.NIC}
    cluster.node.write(f"{CNI_CONFIG_DIR}/0.conflist", json.dumps(network))
    try:
        [app] = real.run_pods(cluster, pod("owner", annotations={"nodeplugin.io/near": "nic:eth0"}))
        assert app.exclusive() <= CpuSet.parse("0-7")
        assert app.file("shared") == "10-11"  # the pool is near the NIC, and not near the container
        cluster.delete_pods("owner")
    finally:
        cluster.node.run("rm", f"{CNI_CONFIG_DIR}/0.conflist")


def test_the_pods_of_controllers_come_back_right(cluster, daemon):
    cluster.create(controller("Deployment", "stateless", 2))
    cluster.create(controller("StatefulSet", "stateful", 1, serviceName="stateful"))
    try:
        before = three_mixed_containers(cluster)
        cluster.node.run("sync")
        cluster.node.power_cut()
        after = three_mixed_containers(cluster, but={app.id for app in before})
        held = {each["id"] for each in real.status(cluster.node)["containers"]}
        assert held == {app.id for app in after}
        print(cluster.kubectl("get", "pods"))
    finally:
        cluster.kubectl("delete", "deployment/stateless", "statefulset/stateful")
        cluster.delete_workloads()
