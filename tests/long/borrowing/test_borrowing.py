"""Pools with no reservation, on a kubelet that reserves CPU 0 alone."""

from contextlib import contextmanager

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from testbed.api import NODE_NAME
from testbed.guest import image
from tests import borrowers, claims, fleet, programs, real, releases
from tests.machines import UNALLOCATED
from tests.reports import findings, report

RESERVED = CpuSet.parse("0")
FREE = 13  # beside the reserved CPU and two borrowers


def test_helm_alone_gives_a_verified_pod(cluster):
    node = cluster.node
    [before] = real.run_pods(cluster, pod("before", container(cpu="2", mixed=False)))
    assert "sharedCpus: unallocated" in " ".join(report(node, "doctor")["notes"])
    assert "sharedCpus: unallocated" in " ".join(report(node, "plan")["notes"])
    with releases.daemonset(cluster, "config.sharedCpus=unallocated"):
        [app] = real.run_pods(cluster, pod("du"))
        assert str(app.shared()) == app.file("shared") == "14-15"
        before.assert_untouched()

        def errors(command):
            return findings(report(node, command), "error")

        wait_for(lambda: not errors("verify"), "the kubelet to narrow other pods", 90)
        assert errors("doctor") == {}
        cluster.delete_pods("du", "before")


def test_a_claim_a_drain_and_the_fleets_commands_work_on_borrowed_pools(cluster):
    template = claims.claim_template("pool")
    manifest = claims.claim_pod("du", command=borrowers.THREADS)
    manifest["metadata"]["annotations"] = {"nodeplugin.io/housekeeping": "chores"}

    def reported():
        return [f"{p['cpus']} {p['borrowed']}" for p in fleet.reported(cluster).get("pools", ())]

    with (
        real.tidy(cluster),
        releases.installed(cluster, "nodeplugin", *fleet.VALUES) as release,
        claims.applied(cluster, template),
    ):
        release.wait_ready()
        with fleet.users(cluster) as (_, operator):
            operator.apply(fleet.policy("all", UNALLOCATED))
            wait_for(lambda: reported() == ["6-7 home", "14-15 home"], "the report", 120)
            [app] = apps = real.run_pods(cluster, manifest)
            assert (str(app.exclusive()), str(app.shared())) == ("1", "6-7")
            borrowers.wait_on_their_pools(apps)
            fleet.assert_measures(cluster, operator, NODE_NAME, "du")

            seats = claims.seats(cluster)
            near = borrowers.owners("near", [6], apps)
            borrowers.assert_alone_from_the_start(cluster, near, apps, RESERVED)
            wait_for(lambda: reported() == ["12-13 far", "14-15 home"], "the report", 120)
            assert (app.file("shared"), claims.seats(cluster)) == ("12-13", seats)

            assert operator.run("drain", "numa0", NODE_NAME)[0] == 0
            assert (app.file("pool"), str(app.shared())) == ("numa1", "14-15")
            cluster.delete_pods("near")
            wait_for(lambda: reported() == ["6-7 home", "14-15 home"], "the report", 120)
            operator.run("uncordon", "numa0", NODE_NAME)
            assert not [event for event in cluster.events("du") if "had been changed" in event]
            assert operator.run("rebalance")[0] == 0
            assert str(app.shared()) == "6-7"
            borrowers.assert_no_thread_strayed(apps)
            cluster.delete_pods("du")
    fleet.remove_resources(cluster)


def test_testpmd_forwards_undisturbed_while_its_pool_gives_way(cluster):
    testpmd = programs.PROGRAMS["testpmd"]._replace(script=programs.TESTPMD.format(""))
    programs.load(cluster, testpmd)
    with real.tidy(cluster):
        real.start_daemon(cluster, UNALLOCATED)
        with programs.working(cluster, testpmd, cpu="2") as app:
            programs.wait_on(app, app.exclusive(), ["dpdk-testpmd", "dpdk-worker3"], 60)
            before, old = programs.masks(app), app.shared()
            assert old in before.values()
            owner = borrowers.owners("near", [4], [app])
            borrowers.assert_alone_from_the_start(cluster, owner, [app], RESERVED)
            new = app.shared()
            assert not new & old
            assert programs.masks(app) == {t: new if m == old else m for t, m in before.items()}
            done = testpmd.work(app)
            wait_for(lambda: testpmd.work(app) > done, "more packets")
            assert app.throttled() == [0, 0]


@contextmanager
def runtime_that_fails_updates(node):
    runc = f"{image.PROGRAMS}/runc"
    node.run("mv", runc, f"{runc}.real")
    try:
        node.write(runc, '#!/bin/sh\ncase " $* " in *" update "*) exit 1; esac\nexec $0.real "$@"')
        node.run("chmod", "+x", runc)
        yield
    finally:
        node.run("mv", f"{runc}.real", runc)


def test_a_core_comes_back_though_the_runtime_fails_and_late_if_nobody_was_up(cluster):
    node = cluster.node
    with real.tidy(cluster):
        real.start_daemon(cluster, UNALLOCATED)
        [app] = apps = real.run_pods(cluster, borrowers.borrower("du", "numa0"))
        borrowers.wait_on_their_pools(apps)
        with runtime_that_fails_updates(node):
            near = borrowers.owners("near", [6], apps)
            borrowers.assert_alone_from_the_start(cluster, near, apps, RESERVED)
        assert str(app.shared()) == "12-13"
        wait_for(lambda: real.problems(node) == {}, "the runtime to be told", 120)
        node.run("systemctl", "daemon-reload")  # which writes the cpuset that systemd knows
        assert str(app.shared()) == "12-13"

        real.kill_daemon(cluster)
        [late] = real.run_pods(cluster, pod("late", container(cpu="6", mixed=False)))
        assert app.shared() <= late.exclusive()
        real.start_daemon(cluster)
        assert str(app.shared()) == "14-15"
        assert "default/late/app started while" in real.problems(node)["late_hand_back"]
        borrowers.assert_no_thread_strayed(apps)


@contextmanager
def no_fault(cluster):
    yield


@contextmanager
def without_daemon(cluster):
    real.kill_daemon(cluster)
    yield
    real.start_daemon(cluster)


@contextmanager
def without_keeper(cluster):
    borrowers.end_keeper(cluster.node)
    yield
    real.start_keeper(cluster.node)


@contextmanager
def new_kubelet(cluster):
    def has_forgotten_the_owners():
        state = real.cpu_manager_state(cluster.node)
        return len(CpuSet.parse(state["defaultCpuSet"]) - RESERVED) == FREE

    # A new kubelet admits pods before it frees the CPUs of those deleted just before its start.
    wait_for(has_forgotten_the_owners, "the kubelet to free the last owners' CPUs")
    cluster.node.restart("kubelet")
    yield


@contextmanager
def new_runtime(cluster):
    cluster.node.restart("containerd")
    real.wait_ready(cluster)
    yield


@contextmanager
def new_kubelet_without_daemon(cluster):
    with without_daemon(cluster):
        yield
        real.restart_kubelet(real.Running(cluster, "a"))


def test_the_node_is_filled_and_emptied_and_no_owner_starts_on_a_borrowed_core(cluster):
    node = cluster.node
    faults = [no_fault, without_daemon, without_keeper, new_kubelet, new_runtime]
    faults += [new_kubelet_without_daemon, without_keeper, no_fault]
    assert len(faults) * FREE >= 100
    with real.tidy(cluster):
        real.start_daemon(cluster, UNALLOCATED)
        real.start_keeper(node)
        manifests = borrowers.borrower("a", "numa0"), borrowers.borrower("b", "numa1")
        apps = real.run_pods(cluster, *manifests)
        for number, fault in enumerate(faults):
            borrowers.wait_on_their_pools(apps)
            owners = borrowers.owners(f"owners{number}", [1] * FREE, apps)
            with fault(cluster):
                borrowers.assert_alone_from_the_start(cluster, owners, apps, RESERVED)
            assert [app.shared() for app in apps] == [RESERVED] * 2, fault
            assert (borrowers.places(node), apps[0].file("shared")) == (["reserved"] * 2, "0")
            cluster.delete_pods(f"owners{number}")
            wait_for(
                lambda: (
                    borrowers.places(node) == ["home"] * 2
                    and all(len(app.shared()) == 2 for app in apps)
                ),
                "the pools to come home",
                120,
            )
            borrowers.assert_no_thread_strayed(apps)
            assert real.problems(node) == {}
        borrowers.end_keeper(node)
