"""Where threads run with no annotation, on a real node. CPU 0 is the pool, and CPU 1 exclusive."""

import signal
import time

import pytest

from nodeplugin.cpuset import CpuSet
from nodeplugin.host.cgroups import CAP_NAME
from testbed import container, pod, wait_for
from tests import programs, real
from tests.programs import PROGRAMS, ask, masks, on, tasks, wait_on
from tests.reports import findings, report

POOL, OWN = CpuSet.parse("0"), CpuSet.parse("1")
CONFIG = {"sharedCpus": "0"}
VALKEY = PROGRAMS["valkey"]
LATEST = pytest.mark.parametrize("cluster", ["1.34-gates"], indirect=True)

pytestmark = pytest.mark.usefixtures("tidy")


def run(cluster, command, **annotations):
    spec = container(command=["sh", "-c", command])
    ours = {f"nodeplugin.io/{key}": value for key, value in annotations.items()}
    return real.run_pods(cluster, pod("app", spec, annotations=ours))[0]


def origins(cluster):
    seen = report(cluster.node, "verify", "--interval=1")
    assert findings(seen, "error") == {}
    threads = seen["containers"][0]["threads"]
    return {each["name"]: (each["maskFrom"], each["maskReason"]) for each in threads}


def start_saving(app):
    """Make valkey fork a child that takes minutes to save, and return that child's id."""
    ask(app, "valkey-cli", "debug", "populate", "100000")
    ask(app, "valkey-cli", "config", "set", "rdb-key-save-delay", "1000")
    assert "started" in ask(app, "valkey-cli", "bgsave")
    return next(task.id for task in tasks(app) if task.process != app.pid)


def test_a_program_and_an_exec_count_the_exclusive_cpus_and_can_still_choose_the_pool(cluster):
    real.start_daemon(cluster, CONFIG)
    app = run(cluster, "nproc; exec threads a:shared:idle")
    wait_for(lambda: app.masks() == {"threads": OWN, "a": POOL}, "its threads")
    assert (cluster.logs("app").split(), app.cpuset()) == (["1"], OWN | POOL)
    assert cluster.exec("app", "sh", "-c", "sleep 2; nproc; :").split() == ["1"]


@LATEST
def test_a_poller_gets_its_cpu_and_gives_it_back(cluster):
    real.start_daemon(cluster, CONFIG)
    threads = "poller:any:spin timer:any:tick chooser:shared:idle"
    app = run(cluster, f"(sleep 1000 & exec threads {threads}) & exec tail -f /dev/null")
    wait_on(app, OWN, ["poller", "tail"])  # tail is the parent of its process
    assert origins(cluster) == {
        "tail": ("nodeplugin", "start"),
        "poller": ("nodeplugin", "start"),
        "threads": ("nodeplugin", "quiet"),
        "timer": ("nodeplugin", "quiet"),
        "sleep": ("nodeplugin", "descendant"),
        "chooser": ("program", "chosen"),
    }
    [process] = {task.process for task in tasks(app) if task.name == "poller"}
    cluster.node.sh(f"kill -USR1 {process}")  # its new thread is born on the pool
    probe = "sleep 2; grep Cpus_allowed_list /proc/$$/status; :"
    assert cluster.exec("app", "sh", "-c", probe).split()[1] == "0"
    cluster.node.sh(f"kill -STOP {process}")
    wait_on(app, OWN, ["late", "poller", "sleep", "tail", "threads", "timer"])
    assert on(app, POOL) == ["chooser"]
    wait_for(lambda: not cluster.node.sh("ls /run/nodeplugin/masks"), "the record to go")


@LATEST
def test_a_busy_thread_stays_beside_the_poller_and_top_names_it(cluster):
    real.start_daemon(cluster, CONFIG)
    app = run(cluster, "exec threads poller:any:spin chores:any:burst")
    wait_on(app, OWN, ["chores", "poller"])
    [noise] = report(cluster.node, "top", "--noise", "--interval=1")["noise"]
    assert [each["name"] for each in noise["pollers"]] == ["poller"]
    assert (noise["sources"][0]["kind"], noise["sources"][0]["name"].split()[0]) == (
        "own",
        "chores",
    )


@LATEST
@pytest.mark.parametrize("name", ["haproxy", "openmp", "go"])
def test_a_program_fares_as_in_a_plain_pod(cluster, name):
    real.start_daemon(cluster, CONFIG)
    programs.check_fares_as_in_a_plain_pod(cluster, PROGRAMS[name])


@LATEST
def test_testpmd_forwards_on_its_cpu_alone(cluster):
    real.start_daemon(cluster, CONFIG)
    programs.load(cluster, PROGRAMS["testpmd"])
    with programs.working(cluster, PROGRAMS["testpmd"]) as app:
        wait_on(app, OWN, ["dpdk-worker1"])
        assert real.problems(cluster.node) == {}


@LATEST
def test_valkeys_helpers_leave_only_while_it_is_saturated_whatever_the_daemon_suffers(cluster):
    real.start_daemon(cluster, CONFIG | {"defaultBudget": 20})
    programs.load(cluster, VALKEY)
    with programs.working(cluster, VALKEY._replace(client=())) as app:
        child = start_saving(app)
        time.sleep(3)
        assert set(masks(app).values()) == {OWN}
        assert CAP_NAME not in app.thread_cgroups().values()
        with programs.client(app, VALKEY.client):
            wait_on(app, OWN, ["valkey-server"])
            moved = masks(app)
            assert (moved[app.pid], moved[child]) == (OWN, POOL)
            wanted = dict.fromkeys(app.masks(), CAP_NAME) | {"valkey-server": app.cgroup.name}
            wait_for(lambda: app.thread_cgroups() == wanted, "the cap to hold the helpers alone")
            real.hand_over(cluster, [], signal.SIGTERM)
            real.wait_ready(cluster)
            for _ in range(16):
                assert masks(app) == moved
                time.sleep(0.5)
            real.kill_daemon(cluster)
        real.start_daemon(cluster)
        wait_for(lambda: set(masks(app).values()) == {OWN}, "all to return", 10)
        wait_for(lambda: CAP_NAME not in app.thread_cgroups().values(), "them to leave the cap")
        assert app.throttled() == [0, 0]


@LATEST
def test_saturated_valkeys_saving_child_leaves_without_waiting_for_a_sweep(cluster):
    end_sweeps = real.start_daemon_whose_sweeps_end(cluster, CONFIG)
    programs.load(cluster, VALKEY)
    with programs.working(cluster, VALKEY) as app:
        wait_on(app, OWN, ["valkey-server"])
        end_sweeps()
        child = start_saving(app)
        wait_for(lambda: masks(app)[child] == POOL, "the child to leave", 10)
        assert masks(app)[app.pid] == OWN


@LATEST
def test_a_program_that_a_poller_starts_counts_the_exclusive_cpus(cluster):
    real.start_daemon(cluster, CONFIG)
    start = "sh -c 'sleep 0.5; grep Cpus_allowed_list /proc/self/status' &"
    app = run(
        cluster, f"start() {{ {start} }}; trap start USR1; trap exit TERM; while :; do :; done"
    )
    real.wait_fork_watches(cluster.node, 1)
    cluster.node.sh(f"kill -USR1 {app.pid}")
    assert wait_for(lambda: cluster.logs("app").split(), "its answer")[1] == "1"


@LATEST
def test_the_mode_stays_with_the_container_and_names_need_no_poller(cluster):
    real.start_daemon(cluster, CONFIG | {"threads": "manual"})
    app = run(cluster, "exec threads dpdk-intr:any:idle")
    real.kill_daemon(cluster)
    real.start_daemon(cluster, CONFIG)
    time.sleep(2)
    assert app.masks() == {"threads": OWN | POOL, "dpdk-intr": OWN | POOL}
    cluster.delete_pods()

    app = run(cluster, "exec threads dpdk-intr:any:idle", threads="manual")
    time.sleep(2)
    assert app.masks() == {"threads": OWN | POOL, "dpdk-intr": OWN | POOL}
    cluster.delete_pods()

    names = "dpdk-intr:any:idle logger:any:idle other:any:idle"
    app = run(cluster, f"exec threads {names}", housekeeping="bio_*,log*")
    wait_on(app, OWN, ["other", "threads"], seconds=3)


@LATEST
def test_pin_keeps_valkeys_saving_child_off_its_cpu(cluster):
    real.start_daemon(cluster, CONFIG)
    programs.load(cluster, VALKEY)
    with programs.working(cluster, VALKEY._replace(client=()), pin="valkey-server") as app:
        wait_on(app, OWN, ["valkey-server"])
        child = start_saving(app)
        wait_for(lambda: masks(app)[child] == POOL, "the child to leave", 3)
        assert origins(cluster)["bio_aof"][0] == "nodeplugin"  # the reason depends on timing
        assert (on(app, OWN), masks(app)[app.pid]) == (["valkey-server"], OWN)
        assert real.problems(cluster.node) == {}


@LATEST
def test_helpers_that_valkey_starts_after_it_was_pinned_leave_its_cpu(cluster):
    real.start_daemon(cluster, CONFIG)
    programs.load(cluster, VALKEY)
    # valkey reads its config before it starts any thread, so a pipe holds it back.
    held = VALKEY._replace(script="cd /tmp; mkfifo config; exec valkey-server config")
    [app] = real.run_pods(cluster, programs.manifest("program", held, pin="valkey-server"))
    wait_for(lambda: app.masks() == {"valkey-server": OWN}, "the pin")
    cluster.node.sh(f"echo >/proc/{app.pid}/root/tmp/config")
    wait_for(lambda: "PONG" in ask(app, "valkey-cli", "ping"), "valkey to answer")
    wait_on(app, OWN, ["valkey-server"], seconds=3)
    seen = origins(cluster)
    assert (seen["valkey-server"], seen["bio_aof"]) == (
        ("nodeplugin", "pin"),
        ("nodeplugin", "inherited"),
    )


@LATEST
def test_pin_takes_a_cpu_that_was_only_inherited_and_names_who_holds_another(cluster):
    real.start_daemon(cluster, CONFIG)
    app = run(cluster, "exec taskset -c 1 threads helper:any:idle pmd:any:idle", pin="pmd")
    app.wait_threads("pmd")
    wait_on(app, OWN, ["pmd"])
    cluster.delete_pods()

    app = run(cluster, "exec threads holder:exclusive:idle pmd:any:idle", pin="pmd")
    message = wait_for(lambda: real.problems(cluster.node).get("pin"), "the report")
    assert 'no exclusive CPU is left for "pmd"' in message
    assert 'held by "holder"' in message


NGINX = VALKEY._replace(
    script="""
echo 'user root; daemon off; pid /tmp/pid; worker_cpu_affinity auto; events {}
http { access_log off; server { listen 127.0.0.1:8080; return 200; } }' >/tmp/config
echo root:x:0: >/etc/group; mkdir -p /var/lib/nginx; exec nginx -e stderr -c /tmp/config""",
    work=lambda app: len(tasks(app)) == 2,
    client=(),
)


@LATEST
def test_nginx_on_the_pool_beside_an_idle_cpu_is_told_until_its_load_ends(cluster):
    with programs.reporting_daemon(cluster, CONFIG) as events:
        programs.load(cluster, NGINX)
        with programs.working(cluster, NGINX) as app:
            # The client runs on the exclusive CPU, where it is not the container's own work.
            with programs.client(app, ("taskset", "-c", "1", *PROGRAMS["haproxy"].client)):
                told = wait_for(
                    lambda: real.problems(cluster.node).get("work_on_pool"), "the problem", 30
                )
                assert 'busy thread "nginx"' in told
                assert "worker_cpu_affinity" in told
                event = wait_for(lambda: events("program").get("SharedCpusWorkOnPool"), "its Event")
                assert event.partition(": ")[2] == told.partition(": ")[2]
            wait_for(lambda: not real.problems(cluster.node), "the problem to clear", 15)
