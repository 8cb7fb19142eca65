"""The layouts that `plan` proposes, and the files and steps that it writes."""

import itertools
import json
import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nodeplugin.config import Config
from nodeplugin.config.settings import parse_config
from nodeplugin.config.system_cores import system_cpus
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.host.sysfs import read_efficient_cpus, read_machine
from nodeplugin.host.yaml_files import read_documents
from nodeplugin.planning.cores import SPLITS, CoreRequest, propose
from nodeplugin.planning.distributions import DISTRIBUTIONS
from nodeplugin.planning.steps import steps
from nodeplugin.planning.target import Target
from nodeplugin.pools import resolve_layout
from testbed.shell import CHECKOUT
from tests.machines import CAPTURES, build_machine, capture_sysfs, cpus, write, write_sysfs
from tests.standins.kernel import Kernel

# CPUs N and N+8 are a core. Cores 0-3 are on one socket, and cores 4-7 on the other.
SMT = build_machine(cores=4, threads=2)
MACHINES = {
    "smt": SMT,
    "interleaved": build_machine(cores=4, interleaved=True),
    "chiplets": build_machine(caches=2, cores=3),
    "isolated": replace(SMT, isolated=cpus("1,4,12")),
    "tickless": replace(SMT, nohz_full=cpus("1-2,9-10")),
}


def check_valid(machine, wanted, system, pools):
    domains = machine.domains.get(wanted.split, {"default": machine.online})
    parts = [system, *pools.values()]
    reserved = CpuSet.union(parts)
    assert list(pools) == list(domains)
    assert all(pools[name] <= domains[name] for name in pools)
    assert sum(map(len, parts)) == len(reserved) < len(machine.online)
    assert not reserved & machine.isolated
    whole = [[core for core in machine.cores if core <= part] for part in parts]
    assert list(map(CpuSet.union, whole)) == parts
    assert list(map(len, whole)) == [wanted.system_cores] + [wanted.cores_per_pool] * len(pools)


def check_proposal(machine, wanted, efficient=NO_CPUS):
    """Check that the plan is valid, or that each request its refusal offers gives a valid plan."""
    try:
        plan = propose(machine, efficient, wanted)
    except BadInputError as error:
        offers = re.findall(r"would fit: --system-cores (\d+) \S+ (\w+)=(\d+)", str(error))
        for system, split, size in offers:
            assert check_proposal(machine, CoreRequest(int(system), split, int(size)))
        if not offers:
            assert "no layout exists" in str(error)
            free = [core for core in machine.cores if not core & machine.isolated]
            assert len(free) < 2 or len(machine.cores) < 3
        return None
    check_valid(machine, wanted, plan.system, {pool.name: pool.cpus for pool in plan.pools})
    generic = Config(split_by=plan.split_by, auto=True, system_cores=wanted.system_cores)
    assert system_cpus(generic, machine, efficient, plan.reserved) == plan.system
    return plan


@pytest.mark.parametrize(
    ("machine", "wanted", "system", "pools"),
    [
        ("smt", (1, "numa", 1), "0,8", {"numa0": "1,9", "numa1": "4,12"}),
        ("smt", (2, "socket", 2), "0,4,8,12", {"socket0": "1-2,9-10", "socket1": "5-6,13-14"}),
        ("smt", (1, "machine", 1), "0,8", {"default": "1,9"}),
        ("interleaved", (3, "numa", 1), "0-2", {"numa0": "4", "numa1": "3"}),
        ("chiplets", (2, "l3", 1), "0,6", {"l3-0": "1", "l3-3": "3", "l3-6": "7", "l3-9": "9"}),
        ("isolated", (1, "numa", 1), "0,8", {"numa0": "2,10", "numa1": "5,13"}),
        ("tickless", (1, "numa", 1), "0,8", {"numa0": "3,11", "numa1": "4,12"}),
    ],
)
def test_layouts_on_named_machines(machine, wanted, system, pools):
    plan = propose(MACHINES[machine], NO_CPUS, CoreRequest(*wanted))
    assert (str(plan.system), {pool.name: str(pool.cpus) for pool in plan.pools}) == (system, pools)


@given(
    st.tuples(*[st.integers(1, 2)] * 3, st.integers(1, 4), st.integers(1, 2), st.booleans()),
    st.builds(CoreRequest, st.integers(1, 6), st.sampled_from(SPLITS), st.integers(1, 3)),
    *[st.sets(st.integers(0, 15), max_size=6).map(CpuSet.of)] * 2,
)
def test_any_request_gets_a_valid_layout_or_one_that_fits(shape, wanted, isolated, efficient):
    check_proposal(replace(build_machine(*shape), isolated=isolated), wanted, efficient)


def test_every_captured_machine(cli, tmp_path):
    too_small = {"vm-offline-cpus", "vm-virtio-no-l3"}
    hybrids = {"intel-hybrid-alderlake-nvme": "8-15", "intel-hybrid-raptorlake": "12-19"}
    machines = {name: capture_sysfs(name) for name in CAPTURES}
    for name, sysfs in ({"generated": write_sysfs(tmp_path / "sys", SMT)} | machines).items():
        machine, out = read_machine(sysfs), tmp_path / name
        for split in SPLITS:
            check_proposal(machine, CoreRequest(2, split, 1))
        code, text, err = cli("plan", "--sysfs", sysfs, "--out", out, "--json")
        if name in too_small:
            assert (code, out.exists()) == (2, False)
            assert "has 2 cores" in err
            continue
        plan = json.loads(text)
        pools = {pool["name"]: cpus(pool["cpus"]) for pool in plan["pools"]}
        system, reserved = cpus(plan["systemCpus"]), cpus(plan["reservedSystemCPUs"])
        check_valid(machine, CoreRequest(1, "numa", 1), system, pools)
        assert reserved == CpuSet.union([system, *pools.values()])
        assert plan["efficiencyCpus"] == hybrids.get(name, ""), name
        assert name not in hybrids or reserved <= cpus(hybrids[name])
        layout = resolve_layout(parse_config(*read_documents(out / "config.yaml")), machine)
        assert {pool.name: pool.cpus for pool in layout.pools} == pools


@pytest.mark.parametrize(
    ("files", "want"),
    [
        ({"cpu_atom/cpus": "6-7"}, "6-7"),
        ({f"system/cpu/cpu{n}/cpu_capacity": 446 if n < 4 else 1024 for n in range(8)}, "0-3"),
        ({f"system/cpu/cpu{n}/cpu_capacity": 1024 - n for n in range(8)}, ""),
        ({"cpu_atom/cpus": "0-7"}, ""),
    ],
)
def test_finds_efficiency_cores(tmp_path, files, want):
    machine = build_machine(sockets=1)
    for name, text in files.items():
        write(tmp_path / "devices" / name, text)
    assert read_efficient_cpus(write_sysfs(tmp_path, machine), machine) == cpus(want)


def test_the_pool_has_first_call_on_efficiency_cores():
    plan = propose(build_machine(sockets=1), cpus("6-7"), CoreRequest(2, "numa", 1))
    assert (plan.system, plan.shared) == (cpus("0,6"), cpus("7"))


@pytest.fixture(scope="module")
def sysfs(tmp_path_factory):
    return write_sysfs(tmp_path_factory.mktemp("sys"), SMT)


@pytest.fixture
def plan(cli, sysfs):
    return lambda *argv: cli("plan", "--sysfs", sysfs, *argv)


@pytest.mark.parametrize("pods", [1, 2])
def test_too_few_pods_to_save_a_core_are_told_how_many_would(plan, pods):
    said = (
        f"The pools take 2 cores; a core for each pod would take {pods}. They pay off from 3 pods."
    )
    assert said in " ".join(plan("--pods", pods)[1].split())


def test_the_files_agree(cli, plan, sysfs, tmp_path):
    code, text, _ = plan("--out", tmp_path, "--pods", 5)
    assert code == 0
    assert "[0s 8s] [1p 9p] [2 10]" in text
    assert "That saves 3 cores." in text
    assert max(len(line) for line in text.splitlines() if str(tmp_path) not in line) <= 80
    read = {path.name: path.read_text() for path in tmp_path.iterdir()}
    config = {"sharedCpus": "1,4,9,12", "splitBy": "numa", "reservedCpus": "0,8"}
    assert yaml.safe_load(read["config.yaml"]) == config
    assert yaml.safe_load(read["values.yaml"]) == {"config": config}
    assert yaml.safe_load(read["kubelet.conf"])["reservedSystemCPUs"] == "0-1,4,8-9,12"
    assert read["systemd.conf"].endswith("[Manager]\nCPUAffinity=\nCPUAffinity=0,8\n")
    sets = yaml.safe_load(read["performance-profile.yaml"])["spec"]["cpu"]
    assert sets == {"reserved": "0-1,4,8-9,12", "isolated": "2-3,5-7,10-11,13-15"}
    profile = tmp_path / "performance-profile.yaml"
    pools = json.loads(cli("pools", "--sysfs", sysfs, "--config", profile, "--json")[1])["pools"]
    assert pools == [{"name": "numa0", "cpus": "1,9"}, {"name": "numa1", "cpus": "4,12"}]
    assert all(name in read["steps.txt"] for name in read if name != "steps.txt")


@pytest.mark.parametrize(
    ("version", "strict", "gated"),
    [("v1.31.9", False, False), ("1.32", True, True), ("1.33.0+k3s1", True, False)],
)
def test_strict_reservation_follows_the_version(plan, tmp_path, version, strict, gated):
    text = plan("--out", tmp_path, "--kubelet-version", version)[1]
    config = yaml.safe_load((tmp_path / "kubelet.conf").read_text())
    want = {"strict-cpu-reservation": "true"} if strict else None
    assert config.get("cpuManagerPolicyOptions") == want
    assert config.get("featureGates") == ({"CPUManagerPolicyAlphaOptions": True} if gated else None)
    assert ("ordinary pods can run" in " ".join(text.split())) != strict


def test_the_steps_suit_the_kubelet():
    target = Target((1, 33), "/data/k 8s", "k3s", "/drop", ("the flag --reserved-cpus",))
    step = steps(propose(SMT, NO_CPUS, CoreRequest(1, "numa", 1)), target)[1]
    assert "Remove the flag --reserved-cpus" in step.text
    assert step.commands == (
        "install -D -m 644 kubelet.conf /drop/90-nodeplugin.conf",
        "systemctl stop k3s; rm -f '/data/k 8s/cpu_manager_state'; systemctl start k3s",
    )


def test_the_ban_of_irqbalance_is_in_an_environment_file_that_the_steps_install(plan, tmp_path):
    report = json.loads(plan("--out", tmp_path, "--json")[1])
    [commands] = (step["commands"] for step in report["steps"] if step["name"] == "interrupts")
    placed = {
        words[-1]: (tmp_path / words[-2]).read_text().splitlines()[1:]
        for words in map(str.split, commands)
        if words[0] == "install"
    }
    stem = "/etc/systemd/system/irqbalance.service.d/90-nodeplugin"
    assert placed == {
        f"{stem}.conf": ["[Service]", f"EnvironmentFile=-{stem}.env"],
        f"{stem}.env": ["IRQBALANCE_BANNED_CPUS=", "IRQBALANCE_BANNED_CPULIST=1-7,9-15"],
    }
    assert "systemctl restart irqbalance" in commands[2]


@pytest.mark.parametrize("distribution", [None, *DISTRIBUTIONS])
def test_each_step_has_a_command_or_says_why_it_has_none(distribution):
    layout = propose(SMT, NO_CPUS, CoreRequest(1, "numa", 1))
    choices = {
        "version": (None, (1, 31), (1, 34)),
        "cgroup_version": (None, 1, 2),
        "resets_affinity": (None, False, True),
        "dra": (False, True),
        "low_latency": (False, True),
    }
    for values in itertools.product(*choices.values()):
        facts = dict(zip(choices, values, strict=True))
        for step in steps(layout, Target(distribution=DISTRIBUTIONS.get(distribution), **facts)):
            assert bool(step.commands) != ("There is no command, because " in step.text), facts


@pytest.mark.parametrize(("resets", "why"), [(False, "is older"), (None, "is unknown")])
def test_on_cgroup_v1_the_reason_is_this_nodes_own(resets, why):
    target = Target(cgroup_version=1, resets_affinity=resets)
    todo = steps(propose(SMT, NO_CPUS, CoreRequest(1, "numa", 1)), target)
    [text] = (step.text for step in todo if step.name == "systemd")
    assert why in text.partition("because")[2]


def test_an_edited_file_is_replaced_only_by_force(plan, tmp_path):
    assert [plan("--out", tmp_path)[0] for _ in range(2)] == [0, 0]
    (tmp_path / "config.yaml").unlink()
    mine = write(tmp_path / "values.yaml", "mine")
    code, _, err = plan("--out", tmp_path)
    assert (code, mine.read_text(), (tmp_path / "config.yaml").exists()) == (2, "mine\n", False)
    assert "values.yaml" in err
    assert plan("--out", mine)[0] == 2
    assert plan("--out", tmp_path, "--force")[0] == 0
    assert "sharedCpus" in mine.read_text()


@pytest.mark.parametrize(
    ("argv", "want"),
    [
        ("--system-cores 6", "would fit: --system-cores 5 --shared-cores-per numa=1"),
        ("--shared-cores-per numa=5", "numa0 has 4 cores"),
        ("--shared-cores-per numa=999999", "would fit: --system-cores 1 --shared-cores-per numa=3"),
        ("--pods 6", "--pods 5 is the most"),
        ("--system-cores 0", '"0" must be'),
        ("--system-cores 1.5", '"1.5" must be'),
        ("--shared-cores-per core=1", '"core=1" must be LEVEL=N'),
        ("--shared-cores-per numa", '"numa" must be LEVEL=N'),
        ("--kubelet-version new", '"new" must be'),
    ],
)
def test_refuses_and_says_what_would_do(plan, argv, want):
    code, out, err = plan(*argv.split())
    assert (code, out) == (2, "")
    assert want in err


def test_low_latency_adds_the_kernels_arguments_and_the_rights_to_tune(cli, tmp_path):
    sysfs, out = write_sysfs(tmp_path / "sys", SMT), tmp_path / "out"
    argv = "plan", "--sysfs", sysfs, "--out", out, "--force", "--json"
    report = json.loads(cli(*argv, "--low-latency")[1])
    read = {path.name: path.read_text() for path in out.iterdir()}
    exclusive = "2-3,5-7,10-11,13-15"
    assert read["kernel-args.txt"].split() == [
        *(f"nohz_full={exclusive}", f"rcu_nocbs={exclusive}", "irqaffinity=0,8"),
        *(f"isolcpus=managed_irq,{exclusive}", "workqueue.unbound_cpus=0,8"),
    ]
    assert read["tuning.conf"] == (CHECKOUT / "systemd/tuning.conf").read_text()
    assert yaml.safe_load(read["kubelet.conf"])["cpuManagerPolicyOptions"]["full-pcpus-only"]
    assert [step["name"] for step in report["steps"][-3:]] == ["tuning", "reboot", "check"]

    def knobs():
        return parse_config(read_documents(out / "config.yaml")[0]).knobs

    assert knobs() == ("interrupts", "wake-latency")
    Kernel(tmp_path / "proc", sysfs)  # this gives the machine cpufreq
    report = json.loads(cli(*argv, "--no-balancing")[1])
    assert knobs() == ("interrupts", "wake-latency", "governor:performance")
    assert f"isolcpus=domain,managed_irq,{exclusive}" in report["kernelArguments"]
    assert "pile up on one" in report["notes"][-1]


def test_the_boot_cpu_is_never_tickless(cli, tmp_path):
    write(tmp_path / "devices/cpu_atom/cpus", "6-7")
    sysfs = write_sysfs(tmp_path, build_machine(sockets=1))
    assert "CPU 0, which is the boot CPU" in " ".join(cli("plan", "--sysfs", sysfs)[1].split())
    report = json.loads(cli("plan", "--sysfs", sysfs, "--low-latency", "--json")[1])
    assert report["kernelArguments"].startswith("nohz_full=1-5 rcu_nocbs=0-5 ")
    assert "CPU 0, which is the boot CPU" in report["notes"][-1]
