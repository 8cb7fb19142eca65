"""Where threads run with no annotation, on cgroup v2 and with several exclusive CPUs."""

import signal
import time

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from tests import programs, real
from tests.machines import TWO_POOLS
from tests.programs import PROGRAMS, on, tasks, wait_on

PATIENCE = 60  # emulated time proves nothing about the 10 s that we promise
FIRST_CPU = "${EXCLUSIVE_CPUS%%[-,]*}"


@pytest.fixture(autouse=True)
def _daemon(cluster, tidy):
    real.start_daemon(cluster, TWO_POOLS)


def run(cluster, script):
    spec = container(cpu="2", command=["sh", "-c", script])
    spec["securityContext"] = {"capabilities": {"add": ["SYS_NICE"]}}
    [app] = real.run_pods(cluster, pod("app", spec))
    return app, *(CpuSet.of([cpu]) for cpu in app.exclusive())


def test_two_openmp_tenants_each_bind_their_threads_to_their_own_cpus(cluster):
    openmp = PROGRAMS["openmp"]
    programs.load(cluster, openmp)
    apps = real.run_pods(cluster, *(programs.manifest(n, openmp, cpu="2") for n in ("a", "b")))
    for app in apps:
        wait_for(lambda app=app: openmp.workers(app) == 2, "its threads", PATIENCE)
    for _ in range(10):
        for app in apps:
            assert [list(t.mask) for t in tasks(app)] == [[cpu] for cpu in app.exclusive()]
        time.sleep(1)
    assert real.status(cluster.node)["problems"] == []


@pytest.mark.parametrize("count", [2, 4])
def test_testpmd_with_no_list_of_cpus_takes_the_exclusive_ones(cluster, count):
    testpmd = PROGRAMS["testpmd"]._replace(script=programs.TESTPMD.format(""))
    programs.load(cluster, testpmd)
    with programs.working(cluster, testpmd, cpu=str(count)) as app:
        main, *workers = app.exclusive()
        lcores = {"dpdk-testpmd": [main]} | {f"dpdk-worker{cpu}": [cpu] for cpu in workers}
        wait_on(app, app.exclusive(), lcores, PATIENCE)
        time.sleep(10)
        assert {t.name: list(t.mask) for t in tasks(app) if t.mask & app.exclusive()} == lcores
        assert {t.mask for t in tasks(app) if t.name not in lcores} == {app.shared()}


@pytest.mark.parametrize(("name", "count"), [("haproxy", 4), ("go", 4), ("java", 2)])
def test_a_program_counts_its_exclusive_cpus_and_stays_on_them(cluster, name, count):
    assert programs.check_fares_as_in_a_plain_pod(cluster, PROGRAMS[name], cpu=str(count)) == count


def test_saturated_valkey_on_two_cpus_leaves_the_pool_alone(cluster):
    programs.check_fares_as_in_a_plain_pod(cluster, PROGRAMS["valkey"], seconds=15, cpu="2")


def test_open_vswitchs_quiet_threads_take_its_second_cpu_once_its_poller_is_pinned(cluster):
    """By itself it aims at the host's last CPU of each NUMA node, and fails as in a plain pod."""
    programs.load(cluster, PROGRAMS["ovs"])
    with programs.working(cluster, PROGRAMS["ovs"], cpu="2") as app:

        def pollers():
            return {task.name: task.mask for task in tasks(app) if task.name.startswith("pmd-")}

        assert set(pollers().values()) == {app.exclusive()}
        first = CpuSet.of([app.exclusive().first])
        setting = f"other_config:pmd-cpu-mask={1 << first.first:x}"
        cluster.exec("program", "ovs-vsctl", "set", "Open_vSwitch", ".", setting)
        wait_for(lambda: list(pollers().values()) == [first], "one pinned poller", PATIENCE)
        # The database has detached, which makes it a child of the switch, so it leaves too.
        wait_on(app, first, pollers(), PATIENCE)
        assert on(app, app.shared()) == ["dpdk-intr", "dpdk-mp-msg", "dpdk-telemet-v2"]


def test_moved_threads_follow_a_move_and_come_back_under_the_next_daemon(cluster):
    node, second_cpu = cluster.node, "${EXCLUSIVE_CPUS##*[-,]}"
    pollers = f"one:{FIRST_CPU}:spin two:{second_cpu}:spin"
    app, first, second = run(cluster, f"exec threads {pollers} chooser:shared:idle")
    wait_on(app, app.exclusive(), ["one", "two"], PATIENCE)
    old = app.shared()
    assert real.control(node, "drain", pool=app.file("pool"), grace=3)["moved"]
    real.hand_over(cluster, [], signal.SIGKILL)
    real.wait_ready(cluster)
    time.sleep(10)
    new = app.shared()
    assert new != old
    assert app.masks() == {"threads": new, "chooser": new, "one": first, "two": second}
    node.sh(f"kill -STOP {app.pid}")
    wanted = {"threads": app.exclusive(), "chooser": new, "one": first, "two": second}
    wait_for(lambda: app.masks() == wanted, "the main thread to come back", PATIENCE)


def test_all_but_real_time_threads_leave_a_real_time_poller_for_the_other_cpu(cluster):
    threads = f"poller:{FIRST_CPU}:spin worker:{FIRST_CPU}:burst urgent:any:fifo"
    app, first, second = run(cluster, f"sleep 1000 & exec threads {threads}")
    app.wait_threads("poller", "worker", "urgent")
    [poller] = (task.id for task in tasks(app) if task.name == "poller")
    cluster.node.sh(f"chrt --fifo --pid 1 {poller}")
    wait_on(app, first, ["poller", "urgent"], PATIENCE)
    assert (on(app, second), on(app, app.shared())) == (
        ["sleep", "threads", "urgent", "worker"],
        [],
    )
    probe = "sleep 5; grep Cpus_allowed_list /proc/$$/status; :"
    assert cluster.exec("app", "sh", "-c", probe).split()[1] == str(app.shared())


def test_a_real_time_thread_on_the_pool_beside_an_idle_cpu_is_told(cluster):
    app, first, _ = run(cluster, "exec threads urgent:shared:fifo")

    def told():
        return [p["message"] for p in real.status(cluster.node)["problems"]]

    assert 'real-time thread "urgent"' in wait_for(told, "the problem", PATIENCE)[0]
    cluster.node.sh(f"taskset -apc {first} {app.pid}")
    wait_for(lambda: not told(), "the problem to clear", PATIENCE)
