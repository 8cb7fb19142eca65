"""`advise` on pods of known duty, and its changes carried out. The guest has 8 CPUs to give."""

import copy
import json
import re
import time

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import RESOURCE, container, pod, wait_for
from testbed.api import NODE_NAME
from testbed.shell import CHECKOUT
from tests import programs, real, releases
from tests.machines import TWO_POOLS

pytestmark = pytest.mark.usefixtures("tidy")

PATIENCE = 60
# As a real poller does, it pins itself to the first CPU of its mask, and housekeeping to the last.
PINNED = """
cpus=$(awk '/Cpus_allowed_list/ {print $2}' /proc/self/status)
exec /bin/threads poller:${cpus%%[-,]*}:spin logger:${cpus##*[-,]}:MODE
"""
DUTIES = {  # each pod's command, and its threads beside the main one
    "du": (["sh", "-c", PINNED.replace("MODE", "burst")], ("poller", "logger")),
    "upf": (["sh", "-c", PINNED.replace("MODE", "idle")], ("poller", "logger")),
    "router": (["/bin/threads", "poller:any:spin", "logger:any:idle"], ("poller", "logger")),
    "server": (["/bin/threads", "web-0:any:spin", "web-1:any:spin"], ("web-0", "web-1")),
    "idle": (["/bin/threads", "waiter:any:idle"], ("waiter",)),
}


def plain(name):
    return pod(name, container(cpu="2", mixed=False, command=DUTIES[name][0]))


def start(cluster, *manifests):
    apps = {app.pod: app for app in real.run_pods(cluster, *manifests)}
    for name, app in apps.items():
        app.wait_threads(*DUTIES[name][1])
    time.sleep(5)  # under emulation, a start keeps the whole guest busy
    return apps


def advise(cluster):
    report = json.loads(cluster.node.nodeplugin("advise", "--duration=30s", "--json").stdout)
    return report, {each["name"].split("/")[1]: each for each in report["containers"]}


def changed(manifest, advice):
    """Set the advised keys in a manifest, and keep its others."""
    manifest = copy.deepcopy(manifest)
    manifest["metadata"]["annotations"] |= advice["annotations"]
    resources = manifest["spec"]["containers"][0]["resources"]
    for kind, amounts in advice["resources"].items():
        resources[kind] = resources.get(kind, {}) | amounts
    return manifest


def held(apps):
    return len(CpuSet.union(app.exclusive() for app in apps.values()))


def test_the_changes_free_what_was_counted_and_each_hot_thread_keeps_a_cpu(cluster):
    names = "du", "router", "server", "idle"
    before = held(start(cluster, *map(plain, names)))
    report, found = advise(cluster)
    needs = {name: each["suggestedCpus"] for name, each in found.items()}
    assert needs == {"du": 1, "router": 1, "server": 2, "idle": 1}, found
    assert (report["freedCpus"], report["freedWithoutPool"]) == (3, 1)
    assert (report["poolCpus"], report["netCpus"]) == (2, 1)
    assert RESOURCE not in found["idle"]["resources"]["limits"]

    cluster.delete_pods()
    real.start_daemon(cluster, TWO_POOLS)
    apps = start(cluster, *(changed(plain(name), found[name]) for name in names))
    assert before - held(apps) == report["freedCpus"]
    assert {cluster.pod(name)["status"]["qosClass"] for name in names} == {"Guaranteed"}
    for app in (apps["du"], apps["router"]):
        programs.wait_on(app, app.exclusive(), ["poller"], PATIENCE)
        assert (app.masks()["poller"], app.masks()["logger"]) == (app.exclusive(), app.shared())
    server = apps["server"]
    assert [len(server.masks()[name]) for name in ("web-0", "web-1")] == [2, 2]

    report, found = advise(cluster)
    assert report["freedCpus"] == 0
    assert [found[name]["requestFits"] for name in names] == [True, True, None, None]


def test_with_a_single_pod_it_says_not_to_adopt(cluster):
    start(cluster, plain("upf"))
    report, _ = advise(cluster)
    assert (report["freedCpus"], report["netCpus"], report["adopt"]) == (1, -1, False)
    assert "Do not adopt" in report["verdict"]


def test_with_three_pollers_pools_pay_and_plan_takes_the_flags(cluster):
    start(cluster, *map(plain, ("du", "upf", "router", "server")))
    text = cluster.node.nodeplugin("advise").stdout
    print(text)  # the README's example; pytest shows it with -s
    assert "Freed: 3 CPUs. Pool: 2 CPUs. Net gain: 1 CPU." in text
    flags = re.search("Next: nodeplugin (plan .*)", text)[1].split()
    [pool] = json.loads(cluster.node.nodeplugin(*flags, "--json").stdout)["pools"]
    assert len(CpuSet.parse(pool["cpus"])) == 2


def test_the_manuals_one_command_runs_it_from_the_image(cluster):
    page = (CHECKOUT / "docs/advise.md").read_text()
    [command] = re.findall(r"(?s)```sh\n(kubectl run .*?)```", page)
    releases.load_image(cluster)
    start(cluster, plain("upf"))
    said = cluster.run(
        ["env", f"NODE={NODE_NAME}", f"IMAGE={releases.TAG}", "sh", "-c", command], timeout=600
    ).stdout
    assert "default/upf/app" in said
    assert "Freed: 1 CPU. Pool: 2 CPUs. Net gain: -1 CPU." in said
    assert "cannot be read" not in said  # its rights reach the kubelet's config and state
    wait_for(lambda: cluster.pod_names() == ["upf"], "its pod to go", PATIENCE)
