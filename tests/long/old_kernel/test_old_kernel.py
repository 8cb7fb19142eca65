"""What the docs say of kernels before 6.2, checked on Debian 12's kernel."""

import pytest

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from testbed import container, fixtures, pod, wait_for
from tests import programs, real
from tests.machines import TWO_POOLS, UNALLOCATED
from tests.reports import findings, report

PINNED = ["/bin/threads", "poller:exclusive:idle", "chores:shared:idle"]
ONE_POLLER = ["sh", "-c", "nproc; exec threads poller:${EXCLUSIVE_CPUS%%[-,]*}:spin"]
OLD, NEW = CpuSet.parse("2-3"), CpuSet.parse("10-11")

pytestmark = pytest.mark.usefixtures("tidy")


@pytest.fixture(scope="module")
def cluster():
    with fixtures.only_cluster("1.32-linux6.1", guest=True) as running:
        assert running.node.sh("uname -r").startswith("6.1.")
        yield running


def run_pinned(cluster, **annotations):
    real.start_daemon(cluster, TWO_POOLS)
    own = {names.PREFIX + key: value for key, value in annotations.items()}
    [app] = real.run_pods(cluster, pod("du", container(cpu="2", command=PINNED), annotations=own))
    pinned = {"poller": app.exclusive(), "chores": OLD}
    wait_for(lambda: pinned.items() <= app.masks().items(), "its threads to pin themselves")
    return app


def test_only_force_moves_a_container_and_that_unpins_its_threads(cluster):
    node, app = cluster.node, run_pinned(cluster, threads="manual")
    before = app.masks()
    assert "Linux 6.1" in findings(report(node, "doctor"))["kernel-erases-pinning"]
    real.restart_kubelet(app)
    real.reload(node, TWO_POOLS | {"sharedCpus": "2,10-11", "onChange": "move"})
    done = node.nodeplugin("drain", "numa0", "--grace=0", check=False)
    assert (done.returncode, "--force" in done.stderr) == (1, True)
    assert (app.shared(), app.masks()) == (OLD, before)

    node.nodeplugin("drain", "numa0", "--grace=0", "--force")
    assert app.masks() == dict.fromkeys(before, app.exclusive() | NEW)
    app.assert_untouched()


def test_a_poller_gets_its_cpu_and_after_a_forced_move_all_are_on_the_exclusive_cpus(cluster):
    real.start_daemon(cluster, TWO_POOLS)
    [app] = real.run_pods(cluster, pod("du", container(cpu="2", command=ONE_POLLER)))
    first, second = (CpuSet.of([cpu]) for cpu in app.exclusive())
    wait_for(lambda: app.masks() == {"threads": second, "poller": first}, "the poller's CPU")
    assert cluster.logs("du").split()[0] == "2"
    real.control(cluster.node, "drain", pool="numa0", grace=0, force=True)
    assert app.shared() == NEW
    wait_for(lambda: set(app.masks().values()) == {app.exclusive()}, "the sweep")


def test_a_pollers_child_leaves_without_waiting_for_a_sweep(cluster):
    end_sweeps = real.start_daemon_whose_sweeps_end(cluster, TWO_POOLS)
    script = "spin() { while :; do :; done; }; trap 'spin &' USR1; trap exit TERM; spin"
    [app] = real.run_pods(cluster, pod("du", container(command=["sh", "-c", script])))
    end_sweeps()
    cluster.node.sh(f"kill -USR1 {app.pid}")
    wanted = [app.exclusive(), app.shared()]
    wait_for(lambda: [*programs.masks(app).values()] == wanted, "the child to leave")


def test_the_guard_then_takes_a_poller_for_a_stray(cluster):
    app = run_pinned(cluster, guard="true")
    real.control(cluster.node, "drain", pool="numa0", grace=0, force=True)
    wait_for(lambda: set(app.masks().values()) == {NEW}, "the guard")


def test_a_thread_that_is_pinned_by_name_is_pinned_again(cluster):
    app = run_pinned(cluster, pin="poller")
    real.control(cluster.node, "drain", pool="numa0", grace=0, force=True)
    wait_for(
        lambda: (masks := app.masks())["poller"] <= app.exclusive() and masks["chores"] == NEW,
        "the sweep",
    )


def test_a_daemon_that_is_to_borrow_is_unready_and_says_why(cluster):
    node = cluster.node
    real.write_config(node, UNALLOCATED)
    node.start_daemon("--config", real.CONFIG)
    wait_for(lambda: "needs Linux 6.2 or later" in str(real.status(node)), "the reason", 120)
    assert real.status(node)["ready"] is False
    assert "kernel-cannot-borrow" in findings(report(node, "doctor"), "error")


def test_a_container_does_not_inherit_the_runtimes_mask(cluster):
    """The guest has runc 1.1, which hands the runtime's mask on only from Linux 6.2."""
    runtime = "$(systemctl show --value -p MainPID containerd)"
    cluster.node.sh(f"taskset -apc 0 {runtime}")
    try:
        [app] = real.run_pods(cluster, pod("plain", container(cpu="100m", mixed=False)))
        assert set(app.masks().values()) == {CpuSet.parse("0-15")}
    finally:
        cluster.node.sh(f"taskset -apc 0-15 {runtime}")
