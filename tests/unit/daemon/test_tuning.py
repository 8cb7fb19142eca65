"""The real daemon between stand-ins, tuning plain files."""

import json
import shutil
import time

import pytest

from nodeplugin import names
from testbed import container, pod
from tests.machines import build_machine, cpus, read_setting, write, write_sysfs
from tests.standins.kernel import ALLOW_ALL, Kernel
from tests.standins.preludes import QUICK_TUNING, QUICK_TUNING_FACTS, STUCK_TUNING_WRITES
from tests.standins.rig import cpuset, eventually, eventually_equal
from tests.standins.runtime import RefusedError

CONFIG = {"sharedCpus": "2-3", "reservedCpus": "0-1,8"} | ALLOW_ALL
ALL = {"interrupts": "avoid", "wake_latency": "0us", "governor": "performance"}


@pytest.fixture
def kernel(rig):
    made = Kernel(rig.root / "proc", rig.sysfs)
    made.add_irq(30, "0-15")
    made.add_irq(31, "4")
    made.before = made.snapshot()
    plain = rig.flags
    rig.flags = lambda: [*plain(), *made.flags]
    return made


def start(rig, config=CONFIG, prelude=QUICK_TUNING):
    return rig.start(config, prelude=prelude)


def tuned(kernel):
    """Return the CPUs that are tuned, or None if the three knobs disagree about which they are."""
    now = kernel.snapshot()
    by_knob = {
        frozenset(cpu for cpu in range(16) if now[kernel.latency(cpu)] == "n/a"),
        frozenset(cpu for cpu in range(16) if now[kernel.governor(cpu)] == "performance"),
        frozenset(cpus("0-15") - cpus(now[kernel.mask(30)])),
    }
    return set(*by_knob) if len(by_knob) == 1 else None


def wait_untouched(rig, kernel):
    eventually(lambda: not kernel.differences(kernel.before))
    eventually(lambda: not list(rig.run_dir.glob("tuned/*")))


def crio_pod(rig, annotations, **wishes):
    made = rig.pod(**wishes)
    made.annotations.update({key.replace("@", ".crio.io"): v for key, v in annotations.items()})
    return made


def test_a_container_starts_tuned_and_nothing_else_is_touched(rig, kernel):
    start(rig)
    rig.run(exclusive="6-7")
    rig.run(rig.pod(**ALL), "12", mixed=False)
    app = rig.run(rig.pod(**ALL))
    assert kernel.differences(kernel.before) == {
        kernel.default: "ffcf",
        kernel.mask(30): "0-3,6-15",
        kernel.mask(31): "0-1,8",
        **dict.fromkeys(map(kernel.latency, (4, 5)), "n/a"),
        **dict.fromkeys(map(kernel.governor, (4, 5)), "performance"),
    }
    assert rig.problems() == {}
    rig.runtime.stop(app)
    wait_untouched(rig, kernel)
    assert not list(rig.run_dir.glob("quieting/*"))


def test_a_start_does_not_wait_long_for_a_stuck_write(rig, kernel):
    start(rig, prelude=STUCK_TUNING_WRITES)
    app = rig.run(rig.pod(**ALL))
    assert (cpuset(app), rig.status()["containers"][0]["state"]) == ("2-5", "bound")
    assert not kernel.differences(kernel.before)


def test_after_a_containers_restart_the_first_original_comes_back(rig, kernel):
    start(rig)
    rig.run(pod := rig.pod(**ALL))
    second = rig.run(pod)  # the first container has exited, and the daemon has not been told
    assert tuned(kernel) == {4, 5}
    rig.runtime.stop(second)
    wait_untouched(rig, kernel)


def test_a_late_or_repeated_stop_leaves_the_next_owner_tuned(rig, kernel):
    start(rig)
    first = rig.run(rig.pod(**ALL | {"wake_latency": "10us"}))
    rig.run(rig.pod(**ALL))
    for _ in range(2):
        rig.runtime.stop(first)
        time.sleep(0.3)
        assert tuned(kernel) == {4, 5}


def test_no_update_is_lost_when_ten_pods_come_and_go_at_once(rig, kernel):
    rig.kubelet.allocatable = own = [*cpus("4-7,9-15")][:10]
    start(rig)
    apps = [rig.container(rig.pod(**ALL), str(cpu)) for cpu in own]
    for app in apps:
        rig.runtime.create(app)
    eventually(lambda: tuned(kernel) == set(own))
    for app in apps[::2]:
        rig.runtime.stop(app)
    eventually(lambda: tuned(kernel) == set(own[1::2]))
    for app in apps[1::2]:
        rig.runtime.stop(app)
    wait_untouched(rig, kernel)


def test_a_new_daemon_undoes_nothing_until_the_runtime_has_listed_its_containers(rig, kernel):
    start(rig)
    gone, stays = (rig.run(rig.pod(**ALL), own) for own in ("4-5", "6"))
    rig.daemon.terminate()
    rig.daemon.wait()
    del rig.runtime.containers[gone.id]
    shutil.rmtree(rig.run_dir / "grants")
    rig.spawn(prelude=QUICK_TUNING)
    eventually(rig.status)
    time.sleep(0.5)
    assert tuned(kernel) == {4, 5, 6}
    rig.runtime.accept()
    eventually(lambda: tuned(kernel) == {6})
    rig.remove(rig.run_dir / "tuned")
    eventually(lambda: rig.status() and (rig.run_dir / "tuned/irq-30.json").exists())
    rig.runtime.stop(stays)
    wait_untouched(rig, kernel)


def test_a_knob_that_leaves_the_config_holds_for_those_that_have_it(rig, kernel):
    start(rig)
    app = rig.run(rig.pod(**ALL, pin="pmd-*"))
    [before] = rig.status()["containers"]
    rig.reload({"sharedCpus": "2-3", "reservedCpus": "0"})
    rig.restart(prelude=QUICK_TUNING)
    assert rig.status()["containers"] == [before]
    write(kernel.latency(4), "0")
    eventually(lambda: tuned(kernel) == {4, 5})
    with pytest.raises(RefusedError, match="add interrupts to allowTuning"):
        rig.run(rig.pod(**ALL), "6")
    rig.runtime.stop(app)
    wait_untouched(rig, kernel)


def test_a_later_failure_is_a_problem_and_kills_nothing(rig, kernel):
    start(rig)
    app = rig.run(rig.pod(**ALL))
    kernel.latency(4).unlink()
    rig.wait_problem("tuning", "wake latency of CPU 4: cannot set it")
    assert (cpuset(app), rig.status()["ready"]) == ("2-5", True)
    write(kernel.latency(4), "0")
    eventually(lambda: not rig.problems() and tuned(kernel) == {4, 5})


def test_untune_needs_the_daemon_gone_and_puts_all_back(rig, kernel, cli):
    untune = "untune", *kernel.flags, "--sysfs", rig.sysfs, "--run-dir", rig.run_dir
    assert cli(*untune)[0] == 0
    with kernel.irqbalance() as irqbalance:
        start(rig).run(rig.pod(**ALL))
        eventually(lambda: irqbalance.orders)
        code, _, err = cli(*untune)
        assert (code, tuned(kernel)) == (1, {4, 5})
        assert "the daemon is running" in err
        rig.kill()
        wrong = [f"{flag}={rig.state_dir}" for flag in ("--sysfs", "--irq-dir", "--procfs")]
        assert cli(*untune, *wrong)[:2] == (1, "Settled 0 settings; 8 left.\n")
        assert cli(*untune, wrong[0])[:2] == (1, "Settled 2 settings; 6 left.\n")
        assert cli(*untune)[:2] == (0, "Settled 6 settings; 0 left.\n")
    assert (kernel.differences(kernel.before), irqbalance.orders) == ({}, ["4-5", "NULL"])


def _remove_all(kernel, pattern):
    for path in kernel.cpu_dir.glob(pattern):
        path.unlink()


REFUSED = {
    "value": ({"interrupts": "no"}, {}, None, 'io/interrupts: bad "no"; use one of avoid'),
    "unit": ({"wake_latency": "10"}, {}, None, 'wake-latency: bad "10"; use 0us to 1000000us'),
    "long name": ({"pin": "dpdk-worker-thread*"}, {}, None, "the kernel cuts names to 15 bytes"),
    "not allowed": (ALL, {"allowTuning": ["interrupts"]}, None, "add wake-latency to allowTuning"),
    "governor": ({"governor": "powersave"}, {}, None, "add powersave to allowGovernors"),
    "unlisted": (
        {"governor": "turbo"}, {"allowGovernors": ["turbo"]}, None,
        "CPU 4 has no governor turbo; use one of performance, powersave",
    ),
    "no system": (ALL, {"reservedCpus": ""}, None, "have nowhere to go; set reservedCpus"),
    "no file": (ALL, {}, lambda k: _remove_all(k, "cpu*/power/*"), "cpu4/power/pm_qos_resume"),
    "no cpufreq": (ALL, {}, lambda k: _remove_all(k, "cpu[0-9]*/cpufreq"), "no cpufreq policy"),
    "irqbalance": (ALL, {}, lambda k: k.add_process(9, "irqbalance"), "irqbalance9.sock"),
}  # fmt: skip


@pytest.mark.parametrize("case", REFUSED)
def test_the_daemon_and_explain_refuse_in_the_same_words(rig, kernel, cli, case):
    wishes, config, spoil, words = REFUSED[case]
    if spoil:
        spoil(kernel)
    start(rig, CONFIG | config)
    with pytest.raises(RefusedError, match=words) as refusal:
        rig.run(asker := rig.pod(**wishes))
    manifest = pod("du", container(cpu="2"), annotations=asker.annotations)
    path = write(rig.root / "pod.json", json.dumps(manifest))
    code, out, _ = cli("explain", "-f", path, "--run-dir", rig.run_dir, "--json")
    [fault] = json.loads(out)["pods"][0]["faults"]
    assert code == 1
    assert fault.removeprefix('container "app": ') == str(refusal.value).partition("/app: ")[2]
    assert not list(rig.run_dir.glob("tuned/*"))


def test_a_refusal_has_the_node_looked_at_again(rig, kernel):
    kernel.add_process(9, "irqbalance")
    start(rig)
    rig.remove(kernel.proc / "9")
    with pytest.raises(RefusedError, match="irqbalance"):
        rig.run(asker := rig.pod(**ALL))
    eventually(lambda: not any(knob["missing"] for knob in rig.status()["knobs"]))
    rig.run(asker)
    assert tuned(kernel) == {4, 5}


def test_an_irqbalance_that_starts_later_with_no_socket_is_noticed(rig, kernel):
    start(rig, prelude=QUICK_TUNING + QUICK_TUNING_FACTS)
    kernel.add_process(9, "irqbalance")
    eventually_equal(
        lambda: [k["name"] for k in rig.status()["knobs"] if k["missing"]], ["interrupts"]
    )


def test_shared_cores_and_policies_and_a_missing_idle_driver_are_told(rig, kernel):
    write_sysfs(rig.sysfs, build_machine(cores=4, threads=2))  # CPUs N and N+8 are a core
    write(kernel.cpu_dir / "cpuidle/current_driver", "none")
    kernel.add_policy(4, 12)
    start(rig)
    with pytest.raises(RefusedError, match="governor: its CPUs share a cpufreq policy with CPU 12"):
        rig.run(rig.pod(governor="performance"), "4")
    for own, latency in (("4", "10us"), ("12", "0us")):
        rig.run(rig.pod(wake_latency=latency), own)
    assert kernel.differences(kernel.before) == {kernel.latency(4): "10", kernel.latency(12): "n/a"}
    assert "shares a core with CPU 4; set the kubelet's" in rig.problems()["split_core"]
    assert "there is no cpuidle driver" in rig.problems()["no_idle_driver"]


ALIASES = {
    "irq-load-balancing@": "disable",
    "cpu-c-states@/app": "disable",
    "cpu-c-states@": "max_latency:7",
    "cpu-freq-governor@": "performance",
    "cpu-quota@": "disable",
}


def test_crios_annotations_are_aliases_on_containerd(rig, kernel):
    start(rig).run(crio_pod(rig, ALIASES))
    assert (tuned(kernel), rig.problems()) == ({4, 5}, {})
    rig.run(crio_pod(rig, ALIASES), "6", name="other")
    rig.run(crio_pod(rig, ALIASES, wake_latency="20us"), "7")
    rig.run(crio_pod(rig, {"cpu-c-states@": "enable"}), "12")
    assert [read_setting(kernel.latency(cpu)) for cpu in (6, 7, 12)] == ["7", "20", "0\n"]


def test_an_alias_that_cannot_be_served_is_only_reported(rig, kernel):
    start(rig, {"sharedCpus": "2-3"})
    odd = {"irq-load-balancing@": "housekeeping", "cpu-load-balancing@": "disable"}
    assert cpuset(rig.run(crio_pod(rig, ALIASES | odd))) == "2-5"
    for words in (
        'irq-load-balancing.crio.io is not honoured: "housekeeping" is not served',
        "cpu-c-states.crio.io is not honoured: it is not allowed",
        "add performance to allowGovernors",
        "cpu-load-balancing.crio.io is not honoured: CPU 4-5 is not in isolcpus=domain",
    ):
        assert words in rig.problems()["untuned"]
    assert not kernel.differences(kernel.before)


def test_on_crio_its_annotations_are_its_own(rig, kernel):
    rig.runtime.name = "cri-o"
    start(rig).run(crio_pod(rig, ALIASES))
    assert not kernel.differences(kernel.before)
    both = f"{names.PREFIX}wake-latency: cpu-c-states.crio.io has CRI-O tune the same"
    with pytest.raises(RefusedError, match=both):
        rig.run(crio_pod(rig, ALIASES, wake_latency="0us"), "6")


def test_on_crio_a_value_that_it_ignores_is_no_conflict(rig, kernel):
    rig.runtime.name = "cri-o"
    idle = {"irq-load-balancing@": "enable", "cpu-c-states@/app": "disable"}
    start(rig).run(crio_pod(rig, idle, **ALL))
    assert (tuned(kernel), rig.problems()) == ({4, 5}, {})


def test_a_running_container_keeps_its_pool_where_its_knob_is_not_allowed(rig, kernel):
    rig.runtime.slip_in(app := rig.container(rig.pod(**ALL)))
    start(rig, CONFIG | {"allowTuning": []})
    eventually(lambda: cpuset(app) == "2-5")
    governors = dict.fromkeys(map(kernel.governor, (4, 5)), "performance")
    eventually_equal(lambda: kernel.differences(kernel.before), governors)
    assert "nodeplugin.io/interrupts: it is not allowed" in rig.problems()["untuned"]
