"""Passes of the reconciler over plain files. tests/long has a real kernel and irqbalance."""

import errno
import itertools
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from nodeplugin.cpuset import CpuSet
from nodeplugin.host import files
from nodeplugin.store.records import Tuned
from nodeplugin.store.versioned import Folder
from nodeplugin.tuning import ban, irq_masks
from nodeplugin.tuning.journal import ClosedError, TuningJournal
from nodeplugin.tuning.reconciler import Reconciler
from nodeplugin.tuning.wanted import DesiredTuning, Places
from tests.machines import MEMORY, cpus, write
from tests.standins.kernel import Kernel

NODES = {0: cpus("0-7"), 1: cpus("8-15")}


def quiet(text, **more):
    return DesiredTuning(cpus(text), system=cpus("0,8"), pools=cpus("2-3"), nodes=NODES, **more)


EVERYTHING = quiet("4-5", latencies={4: "n/a", 5: "n/a"}, governors={4: "performance"})


class Node(Kernel):
    def __init__(self, root, count=16):
        super().__init__(root / "proc", root / "sys", count)
        self.folder = Folder(root / "tuned", Tuned)
        self.folder.path.mkdir()
        self.restart()

    def restart(self):
        self.journal = TuningJournal(self.folder, pytest.fail)
        self.run = Reconciler(Places(self.sysfs, self.proc / "irq", self.proc), self.journal).run

    def masks(self, *numbers):
        return [self.mask(number).read_text().strip() for number in numbers]

    def stored(self):
        return sorted(path.name for path in self.folder.path.iterdir())


@pytest.fixture
def root():
    with tempfile.TemporaryDirectory(dir=MEMORY) as short:
        yield Path(short)


@pytest.fixture
def node(root):
    return Node(root)


def refusing(monkeypatch, code, values):
    def write_setting(path, text):
        if text in values:
            raise OSError(code, "no")
        files.write_setting(path, text)

    monkeypatch.setattr(irq_masks, "write_setting", write_setting)


@pytest.mark.parametrize(
    ("irq", "want"),
    [
        ({"mask": "0-15"}, "0-3,6-15"),
        ({"mask": "0-3"}, "0-3"),
        ({"mask": "4"}, "0,8"),
        ({"mask": "4", "node": 1}, "8"),
        ({"mask": "0-15", "effective": "5", "node": 0}, "0"),
        ({"mask": "4-7", "managed": True}, "4-7"),
        ({"mask": "4-7", "name": ""}, "4-7"),
    ],
)
def test_an_interrupt_leaves_the_quiet_cpus_and_comes_back(node, irq, want):
    node.add_irq(30, **irq)
    before = node.snapshot()
    assert node.run(quiet("4-5")).faults == []
    assert node.masks(30) == [want]
    node.restart()
    assert node.run(DesiredTuning()).remarks == []
    assert (node.differences(before), node.stored()) == ({}, [])


def test_masks_follow_from_the_original_as_the_quiet_cpus_change(node):
    node.add_irq(30, "0-7,9")  # the operator keeps this interrupt off the other CPUs
    node.add_irq(31, "4-7", effective="4")
    for text, want in (
        ("4", ["0-3,5-7,9", "0,8"]),
        ("4-5,12", ["0-3,6-7,9", "0,8"]),
        ("5,12", ["0-4,6-7,9", "0,8"]),
        ("12", ["0-7,9", "4-7"]),
    ):
        node.run(quiet(text))
        assert node.masks(30, 31) == want
    assert node.stored() == ["irq-default-0.json"]


@pytest.mark.parametrize(
    ("count", "last", "tuned", "undone"),
    [
        (8, 7, "6f", "ff"),
        (33, 32, "0,ffffffef", "1,ffffffff"),
        (96, 95, "7fffffff,ffffffff,ffffffef", "ffffffff,ffffffff,ffffffff"),
    ],
)
def test_the_default_mask_keeps_its_width(root, count, last, tuned, undone):
    node = Node(root, count)
    node.run(quiet(f"4,{last}"))
    assert node.default.read_text() == tuned
    node.run(DesiredTuning())
    assert node.default.read_text() == undone


def test_the_default_mask_gets_back_only_the_cpus_that_we_took(node):
    write(node.default, "ffdf")  # the operator has kept CPU 5 out
    node.run(quiet("4-5"))
    assert node.default.read_text() == "ffcf"
    write(node.default, "0fcf")  # CRI-O now takes CPUs 12-15 out too
    node.restart()
    node.run(DesiredTuning())
    assert node.default.read_text() == "0fdf"


def test_what_is_right_is_not_written_again(node, monkeypatch):
    node.add_irq(30, "0-15")
    node.add_irq(31, "0-15", effective="4")
    with node.irqbalance():
        node.run(EVERYTHING)
        write(node.proc / "irq/31/effective_affinity_list", "0")
        monkeypatch.setattr(TuningJournal, "step", lambda *_: pytest.fail("it wrote"))
        for _ in range(2):
            assert node.run(EVERYTHING).faults == []
            node.restart()


def test_new_and_moved_interrupts_are_noticed_and_a_fight_is_reported(node):
    node.add_irq(30, "0-15")
    node.add_irq(32, "4", name="")
    for _ in range(2):
        node.run(EVERYTHING)
    node.add_irq(31, "5")
    write(node.sysfs / "kernel/irq/32/actions", "eth1")
    for _ in range(3):
        write(node.mask(30), "4")
        write(node.latency(4), "100")
        outcome = node.run(EVERYTHING)
        assert node.masks(30, 31, 32) == ["0-3,6-15", "0,8", "0,8"]
        assert node.latency(4).read_text() == "n/a"
    assert [fault.partition(",")[0] for fault in outcome.faults] == [
        "the wake latency of CPU 4: another program keeps changing it",
        "the mask of interrupt 30: another program keeps changing it",
    ]
    node.run(DesiredTuning())
    assert (node.masks(30), node.latency(4).read_text()) == (["0-15"], "0")


def test_a_value_that_another_program_has_set_is_not_undone(node):
    node.add_irq(30, "0-15")
    node.run(EVERYTHING)
    write(node.mask(30), "9")
    assert "interrupt 30: another program has set it" in node.run(EVERYTHING).remarks[0]
    write(node.governor(4), "ondemand")
    assert "governor of CPU 4: another program has set it" in node.run(DesiredTuning()).remarks[0]
    assert (node.masks(30), node.governor(4).read_text()) == (["9"], "ondemand\n")
    assert node.stored() == []


def test_a_number_that_passes_to_another_device_gets_no_old_mask(node):
    for number in (30, 31, 32):
        node.add_irq(number, "4")
    node.run(quiet("4"))
    write(node.sysfs / "kernel/irq/30/actions", "nvme0q0")
    shutil.rmtree(node.proc / "irq/31")
    write(node.sysfs / "kernel/irq/32/actions", "")  # the device's link is down
    node.run(DesiredTuning())
    assert (node.masks(30, 32), node.stored()) == (["0,8", "4"], [])


@pytest.mark.parametrize("code", [errno.EPERM, errno.EIO])
def test_an_interrupt_that_the_kernel_owns_is_no_fault(node, monkeypatch, code):
    node.add_irq(30, "4")
    refusing(monkeypatch, code, {"0,8"})
    assert node.run(quiet("4")).faults == []
    assert node.stored() == ["irq-default-0.json"]


def test_with_no_vector_left_an_interrupt_goes_to_the_pools_too(node, monkeypatch):
    node.add_irq(30, "4")
    refusing(monkeypatch, errno.ENOSPC, {"0,8"})
    for _ in range(3):
        [fault] = node.run(quiet("4")).faults
        assert "interrupt 30: the system CPUs have no vector left" in fault
        assert node.masks(30) == ["0,2-3,8"]
    assert (node.run(DesiredTuning()).faults, node.masks(30)) == ([], ["4"])


def test_nothing_is_written_that_cannot_be_journalled(node):
    node.add_irq(30, "4")
    before = node.snapshot()
    node.folder.path.rmdir()
    with node.irqbalance() as irqbalance:
        assert len(node.run(EVERYTHING).faults) == 5
    assert (node.differences(before), irqbalance.orders) == ({}, [])


def test_nothing_is_written_once_the_journal_is_closed(node):
    before = node.snapshot()
    node.journal.close()
    with pytest.raises(ClosedError):
        node.run(EVERYTHING)
    assert (node.differences(before), node.stored()) == ({}, [])


def test_a_policy_of_two_cpus_has_one_original(node):
    node.add_policy(4, 5)
    node.run(DesiredTuning(governors=dict.fromkeys((4, 5), "performance")))
    assert (node.governor(5).read_text(), node.stored()) == ("performance", ["governor-4.json"])
    node.run(DesiredTuning())
    assert node.governor(5).read_text() == "powersave"


def test_irqbalance_gets_its_own_ban_plus_ours_though_its_answers_lag(node):
    with node.irqbalance(banned=cpus("15")) as irqbalance:
        node.run(quiet("15"))
        irqbalance.shown = cpus("15")
        for text in ("4-5", "4-5", "4-6"):
            node.run(quiet(text))
        irqbalance.shown = cpus("4-5,15")
        for text in ("", "7"):
            node.run(quiet(text))
        node.restart()
        node.run(DesiredTuning())
    assert irqbalance.orders == ["4-5,15", "4-6,15", "NULL", "7,15", "NULL"]
    assert node.stored() == []


def test_a_new_irqbalance_is_told_anew_and_so_is_one_that_forgot(node, monkeypatch):
    with node.irqbalance(700):
        node.run(quiet("4"))
    with node.irqbalance(701, cpus("9")) as irqbalance:
        node.run(quiet("4"))
        irqbalance.ban = cpus("9")
        monkeypatch.setattr(ban, "LAG_SECONDS", 0)
        node.run(quiet("4"))
        assert node.stored() == ["irq-default-0.json", "irqbalance-701.json"]
        irqbalance.ban = cpus("1-2")
        assert "irqbalance (process 701): another program" in node.run(DesiredTuning()).remarks[0]
    assert irqbalance.orders == ["4,9", "4,9"]


class KilledError(Exception):
    pass


@pytest.mark.parametrize("resumed", [True, False], ids=["daemon", "untune"])
def test_a_kill_after_any_step_leaves_all_to_be_put_back(node, monkeypatch, resumed):
    node.add_irq(30, "0-15")
    node.add_irq(31, "4-6", effective="4")
    wider = replace(EVERYTHING, quiet=cpus("4-6"), latencies={4: "10"})
    story, before, real = (
        [EVERYTHING, wider, quiet("6"), DesiredTuning()],
        node.snapshot(),
        TuningJournal.step,
    )

    def step(journal, action):
        real(journal, action)
        if next(steps) == fatal:
            raise KilledError

    monkeypatch.setattr(TuningJournal, "step", step)
    with node.irqbalance() as irqbalance:
        for fatal in itertools.count():
            steps, killed = itertools.count(), False
            for wanted in story:
                try:
                    node.run(wanted)
                except KilledError:
                    killed = True
                    node.restart()
                    node.run(wanted if resumed else DesiredTuning())
                    if not resumed:
                        break
                assert not any(cpus(mask) & wanted.quiet for mask in node.masks(30, 31))
                assert irqbalance.ban == wanted.quiet
            assert (node.differences(before), node.stored()) == ({}, []), fatal
            assert irqbalance.ban == CpuSet()
            if not killed:
                break
    assert fatal > 30
