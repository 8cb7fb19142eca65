"""Reading the daemon's config and its CPU lists, and refusing bad ones."""

import contextlib
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeplugin.config.documents import parse_documents
from nodeplugin.config.settings import parse_config
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from tests.machines import build_machine, cpus, write, write_sysfs


@pytest.fixture(scope="module")
def sysfs(tmp_path_factory):
    machine = replace(build_machine(caches=2, cores=4), offline=cpus("16"))
    return write_sysfs(tmp_path_factory.mktemp("sys"), machine)


GOOD = [
    ("sharedCpus: 2", {"default": "2"}),
    ("sharedCpus: 0", {"default": "0"}),
    ("sharedCpus: 010", {"default": "10"}),
    ("sharedCpus: ' 2 - 3 , 9, '", {"default": "2-3,9"}),
    ("sharedCpus: [2, 010, 4-5]", {"default": "2,4-5,10"}),
    ('{\n\t"sharedCpus": [2, 3]\n}', {"default": "2-3"}),
    (b"\xef\xbb\xbfsharedCpus: 2-3\r\nmaxContainers: 8\r\n", {"default": "2-3"}),
    (b"# caf\xe9\nsharedCpus: 2-3", {"default": "2-3"}),
    ("sharedCpus: 2-3\r\n".encode("utf-16"), {"default": "2-3"}),
    ("sharedCpus: 2-3".encode("utf-16-le"), {"default": "2-3"}),
    ("sharedCpus: 2-3".encode("utf-16-be"), {"default": "2-3"}),
    ("---\nsharedCpus: 2-3\n---\n", {"default": "2-3"}),
    ("sharedCpus: 2,5,9\nsplitBy: NUMA", {"numa0": "2,5", "numa1": "9"}),
    ("sharedCpus: 9\nsplitBy: socket", {"socket1": "9"}),
    ("sharedCpus: 2,5,9\nsplitBy: l3", {"l3-0": "2", "l3-4": "5", "l3-8": "9"}),
    ("sharedCpus: ' Unallocated'", {"default": "15"}),
    ("sharedCpus: unallocated\nsplitBy: numa\ncoresPerPool: 2", {"numa0": "6-7", "numa1": "14-15"}),
    ("pools: [{name: b, cpus: 2-3, maxContainers: 8}, {name: a, cpus: 9}]", {"b": "2-3", "a": "9"}),
]


@pytest.mark.parametrize(("content", "want"), GOOD)
def test_reads_what_people_type(pools, content, want):
    code, out, err = pools(content)
    assert (code, err) == (0, "")
    assert json.loads(out) == {"pools": [{"name": n, "cpus": c} for n, c in want.items()]}


@pytest.mark.parametrize(("cores", "is_told"), [(1, False), (100, True)])
def test_a_pool_that_can_never_have_its_cores_is_named(cli, tmp_path, sysfs, cores, is_told):
    config = write(tmp_path / "c.yaml", f"sharedCpus: unallocated\ncoresPerPool: {cores}")
    code, out, _ = cli("pools", "--config", config, "--sysfs", sysfs)
    assert (code, "too few cores" in out) == (0, is_told)


BOMB = "a: &a [1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)
)
BAD = {
    "reversed": ("sharedCpus: 3-2", ['"3-2"', "write 2-3"]),
    "absent": ("sharedCpus: 2-3,200", ['"2-3,200"', "CPU 200", "0-15"]),
    "offline": ("sharedCpus: 15-16", ["offline CPU 16"]),
    "huge": ("sharedCpus: 0-99999999999", ['"0-99999999999"']),
    "decimal": ("sharedCpus: 2.10", ['"2.10"']),
    "no commas": ("sharedCpus: 2 3", ['"2 3"']),
    "empty list": ("sharedCpus:", ["sharedCpus", "empty"]),
    "empty file": ("", ["sharedCpus"]),
    "no space": ("sharedCpus:2-3", ['"sharedCpus:2-3"']),
    "twice": ("sharedCpus: 2\nsharedCpus: 3", ['"sharedCpus" appears twice', "line 2"]),
    "misspelt": ("sharedCPU: 2", ['"sharedCPU"', 'did you mean "sharedCpus"']),
    "all at once": ("sharedCpus: x\nsplitBy: core\nmaxContainers: 0", ['"x"', '"core"', '"0"']),
    "overlap": ("pools: [{name: a, cpus: 2-3}, {name: b, cpus: 3}]", ['"a" and "b"', '"3"']),
    "same name": ("pools: [{name: a, cpus: 2}, {name: a, cpus: 3}]", ['named "a"']),
    "pool name": ("pools: [{name: ../a, cpus: 2}]", ['"../a"']),
    "pool without cpus": ("pools: [{name: a}]", ['"cpus" is missing']),
    "both forms": ("sharedCpus: 2\npools: [{name: a, cpus: 3}]", ["keep one form"]),
    "cores of reserved pools": ("sharedCpus: 2\ncoresPerPool: 1", ["goes with", "unallocated"]),
    "a misspelt word": ("sharedCpus: unalocated", ['"unalocated"', "auto, unallocated or CPUs"]),
    "no cores": ("sharedCpus: unallocated\ncoresPerPool: 0", ["coresPerPool", '"0"']),
    "borrowed and exclusive": ("sharedCpus: unallocated\nallowExclusivePools: true", ["reserved"]),
    "resource": ("sharedCpus: 2\nresources: [shared]", ['"shared"', "DOMAIN/NAME"]),
    "not YAML": ("sharedCpus: 2\nsplitBy: [", ["line 2"]),
    "two documents": ("sharedCpus: 2\n---\nsharedCpus: 3", ["2 YAML documents"]),
    "escape": ('sharedCpus: "\\e[2J"', ["\\x1b[2J"]),
    "large": ("sharedCpus: 2\n" + "#" * 2**20, ["1 MiB"]),
    "deep": ("[" * 5000, ["levels"]),
    "aliases": (BOMB, ["values"]),
    "binary": (b"\x7fELF\x02\x01", ["plain text"]),
}


@pytest.mark.parametrize(("content", "want"), BAD.values(), ids=BAD)
def test_refuses_and_quotes_the_value(pools, content, want):
    code, out, err = pools(content)
    assert (code, out) == (2, "")
    for text in ["ours.yaml", *want]:
        assert text in err


def test_a_missing_file_is_bad_input(cli, sysfs):
    code, _, err = cli("pools", "--config", "/nowhere.yaml", "--sysfs", sysfs)
    assert code == 2
    assert "/nowhere.yaml: cannot read" in err


@given(st.sets(st.integers(0, 600)), st.sets(st.integers(0, 600)))
def test_cpusets_behave_as_sets(a, b):
    left, right = CpuSet.of(a), CpuSet.of(b)
    assert list(CpuSet.parse(str(left))) == sorted(a)
    assert (set(left | right), set(left & right), set(left - right)) == (a | b, a & b, a - b)
    assert (left <= right, len(left), left.first) == (a <= b, len(a), min(a, default=-1))


WORDS = ["sharedCpus", "pools", "name", "cpus", ": ", "- ", "\n", " ", "2", "-", *"[]{},&*!?a'"]


@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join).map(str.encode) | st.binary())
def test_any_file_gives_a_pool_or_a_clear_error(data):
    with contextlib.suppress(BadInputError):
        for document in parse_documents(data):
            config = parse_config(document)
            assert config.shared_cpus or config.pools


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("allowTuning: Interrupts, wake-latency,", ("interrupts", "wake-latency")),
        ("allowTuning:\nallowGovernors: []", ()),
        ("allowGovernors: Performance", ("governor:performance",)),
        ("allowTuning: [irq]", 'unknown value "irq"; use one of interrupts, wake-latency'),
        ("allowTuning: [governor]", "has its own key: allowGovernors"),
        ("allowGovernors: [../x]", "must be a governor's name"),
    ],
)
def test_the_config_takes_the_allowed_knobs_as_people_type_them(text, want):
    [document] = parse_documents(f"sharedCpus: 2\n{text}".encode())
    if isinstance(want, tuple):
        assert parse_config(document).knobs == want
    else:
        with pytest.raises(BadInputError, match=want):
            parse_config(document)
