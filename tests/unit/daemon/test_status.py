"""`status`, the probes, the metrics and the log all tell the truth about the daemon."""

import pytest

from tests.machines import TWO_POOLS, write
from tests.standins.pages import code, get, scrape
from tests.standins.preludes import QUICK_REPAIRS, full_disk, systemd_in_files
from tests.standins.rig import RESOURCE, cpuset, eventually
from tests.standins.runtime import RefusedError


def assert_unready(rig, port, cause):
    eventually(lambda: cause in (rig.status().get("reason") or ""))
    status, text = get(port, "/readyz")
    assert (rig.status()["ready"], status, cause in text) == (False, 503, True)
    assert (scrape(port)["ready"], bool(rig.problems())) == (0, True)


@pytest.fixture
def start(rig, port):
    return lambda config=None, **more: rig.start(
        config, f"--metrics-address=127.0.0.1:{port}", **more
    )


def test_a_full_run_directory_is_unready_before_any_container_has_met_it(rig, port, start):
    start(prelude=full_disk(rig.root / "full"))
    write(rig.root / "full", "")
    assert_unready(rig, port, "No space left")
    (rig.root / "full").unlink()
    assert (get(port, "/readyz")[0], rig.problems()) == (200, {})


@pytest.mark.parametrize("restart", [False, True])
def test_pools_that_are_all_offline_are_unready(rig, port, start, restart):
    start(TWO_POOLS)
    rig.set_online("0-1,4-9,12-15")
    if restart:
        rig.kill()
        rig.spawn(f"--metrics-address=127.0.0.1:{port}")
        rig.runtime.accept()
    assert_unready(rig, port, "every shared CPU (2-3,10-11) is offline")
    eventually(lambda: "is offline" in (rig.kubelet.plugins[RESOURCE].gate("0") or ""))
    with pytest.raises(RefusedError, match="is offline"):
        rig.run()
    rig.set_online("0-15")
    rig.wait_ready()


def test_a_kubelet_that_gives_out_no_cpus_is_unready(rig, port, start):
    start().kubelet.restart(allocatable=[])
    assert_unready(rig, port, "policy is none")


def test_cgroups_in_which_no_quota_can_be_lifted_are_unready(rig, port, start):
    pod = start().pod()
    rig.remove(rig.runtime.cgroup_root / "kubepods")
    with pytest.raises(RefusedError, match="cannot lift"):
        rig.run(pod)
    assert_unready(rig, port, "--cgroup-root")
    rig.pod()
    assert rig.status()["ready"]


def test_full_and_cordoned_pools_are_no_fault(rig, port, start):
    start(TWO_POOLS | {"maxContainers": 1}).run()
    for pool in ("numa0", "numa1"):
        rig.call("cordon", pool=pool)
    assert (get(port, "/readyz")[0], rig.problems()) == (200, {})


def test_only_throttling_under_a_grant_is_counted_and_only_once(rig, port, start):
    def stalled():
        return scrape(port)["pool_throttled_periods_total default"]

    pod = start().pod()
    counter = write(rig.pod_quota_file(pod).with_name("cpu.stat"), "nr_throttled 7")
    for _ in range(2):
        app = rig.run(pod)
        assert stalled() == 0
        rig.runtime.stop(app)
        assert stalled() == 0
    app = rig.run(pod)
    write(counter, "nr_throttled 9")
    write(rig.runtime.cgroup(app) / "cpu.stat", "nr_throttled 1")
    assert (stalled(), stalled()) == (3, 3)
    rig.kill()
    write(counter, "nr_throttled 14")
    rig.spawn(f"--metrics-address=127.0.0.1:{port}")
    rig.runtime.accept()
    eventually(lambda: code(port, "/metrics"))
    assert stalled() == 5


def test_a_held_pool_cpu_is_logged_once(rig):
    holder = rig.start().run(exclusive="3", mixed=False)
    for _ in range(3):
        rig.runtime.update(holder, "3")
    rig.daemon.terminate()
    rig.daemon.wait(10)
    assert rig.log().count("holds shared CPU 3") == 1


def test_explain_tells_the_problems_of_a_pod_and_its_group_and_no_others(rig):
    def kinds(pod):
        return [each["kind"] for each in rig.call("explain", namespace="ran", pod=pod)["problems"]]

    rig.start(TWO_POOLS).run(rig.pod("a", group="du"), "4")
    rig.call("cordon", pool="numa0")
    rig.run(rig.pod("b", group="du"), "5")
    rig.run(rig.pod("c"), "6")
    rig.run(rig.pod("d"), "2", mixed=False)
    assert [kinds(pod) for pod in "bcd"] == [["group_split"], [], ["pool_cpu_taken"]]


def test_a_unit_that_systemd_has_not_heard_of_stays_a_problem_until_it_has(rig):
    bus, told = rig.root / "bus", rig.root / "told"
    pod = rig.start(prelude=systemd_in_files(told, bus)).pod(parent="kubepods-pod1.slice")
    write(rig.runtime.cgroup_root / "kubepods.slice/kubepods-pod1.slice/cpu.max", "200000 100000")
    app = rig.container(pod)
    app.linux.cgroups_path = "kubepods-pod1.slice:cri:app"
    rig.runtime.create(app)
    eventually(lambda: "systemd" in rig.problems())
    write(rig.runtime.cgroup(app) / "cpu.max", "200000 100000")
    rig.runtime.start(app)
    eventually(lambda: told.read_text().count("cri-app.scope") > 2)
    rig.wait_logged("no bus")
    assert (list(rig.problems()), rig.log().count("no bus")) == (["systemd"], 1)
    write(bus, "")
    eventually(lambda: not rig.problems())


def test_a_damaged_file_is_a_problem_until_it_is_removed(rig):
    write(rig.state_dir / "cordons.json", "{")
    rig.start().call("cordon", pool="default")
    assert "cordons.damaged" in rig.problems()["damaged_file"]
    (rig.state_dir / "cordons.damaged").unlink()
    assert rig.problems() == {}


def test_a_refusal_is_plain_text_of_a_readable_length(rig):
    pod = rig.start().pod(near="volume:/a\x1b[2J\nb", required_topology="numa")
    pod.annotations.update({f"nodeplugin.io/{'x' * 200}{n}": "" for n in range(500)})
    with pytest.raises(RefusedError) as refusal:
        rig.runtime.create(rig.container(pod))
    assert (str(refusal.value).isprintable(), len(str(refusal.value)) < 300) == (True, True)
    del pod.annotations["nodeplugin.io/required-topology"]
    assert cpuset(rig.run(pod)) == "2-5"
    assert max(map(len, rig.problems().values())) < 2100


@pytest.mark.parametrize("at_first", [True, False])
def test_a_pool_that_an_ancestor_withholds_is_a_problem(rig, at_first):
    def limit(cpus):
        for path in ("/kubepods", app.linux.cgroups_path):
            write(rig.runtime.cgroup_root / path.lstrip("/") / "cpuset.cpus.effective", cpus)

    rig.start(prelude="" if at_first else QUICK_REPAIRS)
    app = rig.container()
    limit("3-15" if at_first else "0-15")
    rig.runtime.run(app)
    limit("3-15")
    rig.wait_problem("pool_out_of_reach", "off pool CPU 2;")
    if not at_first:
        limit("0-15")
        eventually(lambda: not rig.problems())
