"""Input inside the stated limits is read as written, or refused in a few printable lines."""

import json
import subprocess

import msgspec
import pytest

from nodeplugin import names
from nodeplugin.admission import rules
from nodeplugin.admission.manifests import read_pods
from nodeplugin.admission.objects import Pod
from nodeplugin.apiserver.quantities import quantity
from nodeplugin.config.documents import parse_documents
from nodeplugin.config.kubelet.manifests import file_fields
from nodeplugin.config.settings import parse_config
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host.devices import DeviceNode, Devices
from nodeplugin.host.yaml_files import read_documents
from nodeplugin.placement import annotations
from nodeplugin.text import first_faults, quote
from testbed import container, pod
from tests.machines import build_machine, cpus, write_sysfs

NBSP = "\N{NO-BREAK SPACE}"
EVERY_OTHER_CPU = ",".join(map(str, range(0, 8192, 2)))


def read(text):
    [document] = parse_documents(text.encode())
    return document


def lines(pattern, count):
    return "".join(pattern.replace("#", str(n)) + "\n" for n in range(count))


def assert_readable(message, limit=3500):
    assert len(message) < limit
    assert message.replace("\n", "").isprintable()


AS_WRITTEN = {
    "double quotes": (f'a: "\tx\ty{NBSP}z{NBSP}"', f"\tx\ty{NBSP}z{NBSP}"),
    "single quotes": (f"a:\t'x\t\ty{NBSP}z'\t# note", f"x\t\ty{NBSP}z"),
    "no quotes": (f"a:{NBSP}x\ty{NBSP}z\t", f"x\ty{NBSP}z"),
    "block": (f"a: |\t# note\n\tx\ty\n\t\tz{NBSP}\n", f"x\ty\n    z{NBSP}\n"),
    "block indented by half a tab": ("a: |\n  x:\n\ty\n", "x:\n  y\n"),
    "JSON with tabs": ('{\n\t"a":\t["x\ty"]\n}', ["x\ty"]),
    "a tab is four columns": ("a:\n\tb: 1\n    c: 2", {"b": "1", "c": "2"}),
    "no-break indentation": (f"a:\n{NBSP}{NBSP}b: 1\n  c: 2", {"b": "1", "c": "2"}),
    "Ctrl-Z": ("a: x\r\n\x1a", "x"),
    "emoji in JSON": (json.dumps({"a": "\U0001f600"}), "\U0001f600"),
    "half an emoji": ('a: "\\ud83d"', "\N{REPLACEMENT CHARACTER}"),
    "nulls": (
        "a: [~, null, 'null', nullable, {b: }]",
        [None, None, "null", "nullable", {"b": None}],
    ),
}


@pytest.mark.parametrize(("text", "want"), AS_WRITTEN.values(), ids=AS_WRITTEN)
def test_values_stay_as_written_whatever_the_layout(text, want):
    assert read(text) == {"a": want}


def test_a_quoted_cpu_list_may_hold_any_blank():
    assert parse_config(read(f'sharedCpus: "{NBSP}2,\t3{NBSP}-4,{NBSP}"')).shared_cpus == cpus(
        "2-4"
    )


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("{<<: [{a: 1}, {b: 2}]}", {"a": "1", "b": "2"}),
        ("{<<: [{a: first}, {a: second}]}", {"a": "first"}),
        ("{a: own, <<: [{a: 1, b: 1}, {c: 2}], c: own}", {"a": "own", "b": "1", "c": "own"}),
        ("{<<: [{<<: [{a: 1}]}, {a: 2}]}", {"a": "1"}),
        ("{x: &x {a: 1}, <<: [*x]}", {"x": {"a": "1"}, "a": "1"}),
        ("{<<: [{a: 1}, b]}", {"<<": [{"a": "1"}, "b"]}),
    ],
)
def test_a_list_of_maps_merges_with_own_keys_first_and_then_the_earlier(text, want):
    assert read(text) == want


def test_a_manifest_may_merge_its_annotations(tmp_path):
    path = tmp_path / "pod.yaml"
    path.write_text(
        "kind: Pod\nspec: {containers: [{name: app}]}\n"
        "metadata: {annotations: {<<: [{nodeplugin.io/pool: numa0}, {team: ran}]}}"
    )
    [(_, _, found, _)] = read_pods(path)
    assert found.metadata.annotations == {"nodeplugin.io/pool": "numa0", "team": "ran"}


def profile(**sets):
    return json.dumps({"kind": "PerformanceProfile", "spec": {"cpu": sets}})


LONG = "1," * 30_000
UNREADABLE = {
    "escape past Unicode": ('a: b\nsharedCpus: "\\U00110000"', 'line 2 "sharedCpus'),
    "escape past an int": ('sharedCpus: "\\UFFFFFFFF"', "out of range"),
    "long version": (f"%YAML 1.{'1' * 5000}\n---\na: b", "out of range"),
    "long alias": (f"a: *{'x' * 50_000}", "undefined alias"),
    "tabs out of line": ("pools:\n\t- name: a\n\t\tcpus: 2", "indenting with spaces"),
    "alias in itself": ("&a [*a]", "levels"),
    "repeated value": (f"sharedCpus: [&a '{LONG}'{', *a' * 100}]", "aliases"),
    "repeated key": (f"a: &a '{LONG}'\nb: [{'{*a : 1},' * 100}]", "aliases"),
    "repeated merge": (f"a: &a {{b: '{LONG}'}}\n<<: [{'*a,' * 100}]", "aliases"),
    "repeated tag": (f"%TAG !a! {'x' * 50_000}\n---\n[{'!a!b 1,' * 100}]", "tags"),
}


@pytest.mark.parametrize(("text", "want"), UNREADABLE.values(), ids=UNREADABLE)
def test_every_kind_of_file_is_refused_alike(cli, tmp_path, text, want):
    path = tmp_path / "file.yaml"
    path.write_text(text)
    sysfs = write_sysfs(tmp_path / "sys", build_machine())
    for command in (
        ("pools", "--config", path, "--sysfs", sysfs),
        ("explain", "-f", path, "--run-dir", tmp_path),
    ):
        code, _, err = cli(*command)
        assert code == 2
        assert want in err
        assert_readable(err, 600)
    with pytest.raises(BadInputError, match=want):
        file_fields([{"kind": "ConfigMap", "data": {"kubelet": text}}])


POOLS = "pools:\n"
BAD_CONFIGS = {
    "unknown keys": (lines("key#: 1", 9000), "and 8990 more faults"),
    "unknown keys in pools": (POOLS + lines("- {a: 1, b: 1, c: 1}", 100), "and 290 more faults"),
    "absent CPUs": (POOLS + lines("- {name: p#, cpus: 1#}", 900), " more faults"),
    "wide overlaps": (
        f"{POOLS}- {{name: a, cpus: '{EVERY_OTHER_CPU}'}}\n"
        + lines("- {name: p#, cpus: 0-8191}", 99),
        '"a" and "p0" overlap on 4096 CPUs',
    ),
    "overlap with an early pool": (
        POOLS + lines("- {name: p#, cpus: #}", 5) + "- {name: last, cpus: '2,7'}",
        '"p2" and "last" overlap on CPUs "2"',
    ),
    "overlap in a profile": (profile(shared=EVERY_OTHER_CPU, isolated="0-8191"), "overlap"),
    "open placeholders": (profile(shared="<" * 200_000), "over 65536 characters"),
}


@pytest.mark.parametrize(("text", "want"), BAD_CONFIGS.values(), ids=BAD_CONFIGS)
def test_a_config_is_refused_in_a_few_lines(cli, tmp_path, text, want):
    (tmp_path / "c").write_text(text)
    sysfs = write_sysfs(tmp_path / "sys", build_machine())
    code, _, err = cli("pools", "--config", tmp_path / "c", "--sysfs", sysfs)
    assert code == 2
    assert want in err
    assert len(err.splitlines()) <= 11
    assert_readable(err)


def test_aliases_may_repeat_a_value_up_to_the_limit():
    assert read(f"[&a '{LONG}'{', *a' * 16}]") == [LONG] * 17


def test_embedded_kubelet_configs_are_counted_before_any_is_read():
    with pytest.raises(BadInputError, match="holds 3 kubelet configs"):
        file_fields([{"kind": "ConfigMap", "data": {"kubelet": "[unread"}}] * 3)


def test_an_impossible_file_name_is_bad_input(tmp_path):
    with pytest.raises(BadInputError, match="check the path"):
        read_documents(tmp_path / "a\0b")


@pytest.mark.parametrize(
    "manifest",
    [
        pod("x" * 254),
        pod("p", container("x" * 254)),
        pod("p", labels={names.GROUP_LABEL: "x" * 254}),
    ],
    ids=["pod", "container", "group"],
)
def test_a_manifest_with_an_overlong_name_is_refused(tmp_path, manifest):
    (tmp_path / "pod.json").write_text(json.dumps(manifest))
    with pytest.raises(BadInputError, match="over 253 characters"):
        read_pods(tmp_path / "pod.json")


def many(count=500, **fields):
    return [container(f"c{n}", **fields) for n in range(count)]


def keys(pattern, count, value="a"):
    return {names.PREFIX + pattern.replace("#", str(n)): value for n in range(count)}


ODD_NAME = "\x1b\n" * 5000
BAD_PODS = {
    "absent containers": (pod("p", *many(), annotations=keys("pool.x#", 9000)), "8990 more faults"),
    "unknown annotations": (pod("p", *many(), annotations=keys("x#", 99)), "91 more unknown"),
    "unknown labels": (pod("p", *many(), labels=keys("x#", 99)), "89 more faults"),
    "bad values": (pod("p", *many(), annotations=keys("guard.c#", 500)), "490 more faults"),
    "one bad value": (pod("p", *many(), annotations=keys("guard", 1)), '"c4" and 495 more: '),
    "fractions": (pod("p", *many(cpu="1500m")), "490 more faults"),
    "init containers": (pod("p", initContainers=many()), "490 more faults"),
    "not Guaranteed": (pod("p", *many(cpu=None)), '"c4" and 495 more)'),
    "odd name": (
        pod("p", container(ODD_NAME), annotations=keys(f"guard.{ODD_NAME}", 1) | keys("pool.x", 1)),
        "\\x1b\\n",
    ),
}


@pytest.mark.parametrize(("manifest", "want"), BAD_PODS.values(), ids=BAD_PODS)
def test_a_pod_is_refused_in_a_few_lines(manifest, want):
    message = ". ".join(rules.spec_faults(msgspec.convert(manifest, Pod), rules.WebhookSettings()))
    assert want in message
    assert message.isprintable()
    assert_readable(message)


def test_faults_of_the_node_and_the_namespace_are_short_too():
    asking, policy = (
        msgspec.convert(pod("p", *many(), nodeName=ODD_NAME), Pod),
        rules.WebhookSettings(),
    )
    faults = rules.node_faults(asking, policy, None)
    assert faults[-1] == "and 490 more faults"
    assert_readable(" ".join(faults + rules.namespace_faults(asking, policy, ODD_NAME, None)), 4000)


def test_a_pods_annotation_is_read_once_for_all_containers():
    given = annotations.PodWishes(keys("pool", 1, "a,b") | keys("guard.c1", 1, "true"), {})
    first, second = given.of("c0"), given.of("c1")
    assert (first.pools, first.guard_after, second.guard_after) == (("a", "b"), None, 0)
    assert first.pools is second.pools


@pytest.mark.parametrize("text", ["1" * 8000 + "!", "1" * 65, "9" * 1_100_000], ids=len)
def test_an_overlong_quantity_is_refused(text):
    with pytest.raises(BadInputError, match="not a quantity") as refusal:
        quantity({"cpu": text}, "cpu")
    assert_readable(str(refusal.value), 200)


@pytest.mark.parametrize(("text", "want"), [("1e999", 2**63 - 1), ("-9e999Ei", 1 - 2**63)])
def test_a_huge_quantity_is_capped(text, want):
    assert quantity({"cpu": text}, "cpu") == want


def test_a_volume_is_escaped_in_messages_and_kept_for_the_lookup():
    path = "/a\x1b[2J\nb" + "c" * 900
    near = annotations.parse_wishes(keys("near", 1, f"volume:{path}"), {}, "app").near
    assert near.target == path
    assert str(near).startswith("volume:/a\\x1b[2J\\nb")
    assert_readable(str(near), 130)


def test_an_overlong_device_name_finds_nothing(tmp_path):
    for directory in ("bus/pci/devices", "kernel/iommu_groups", "dev/char"):
        (tmp_path / directory).mkdir(parents=True)
    devices, digits = Devices(tmp_path), "0" * 5000
    assert devices.resource("a/b", {"PCIDEVICE_A_B": f"{digits}:00.0"}, []) == set()
    assert devices.resource("a/b", {}, [DeviceNode(f"/dev/vfio/{digits}", False, "1:1")]) == set()


def test_a_failed_look_into_a_pods_network_is_told_briefly(tmp_path, monkeypatch):
    failed = subprocess.CompletedProcess([], 1, "", "\x1b" * 5000)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failed)
    with pytest.raises(OperationError, match="cannot look into") as failure:
        Devices(tmp_path).nic("net1", ODD_NAME)
    assert_readable(str(failure.value), 400)


def test_escapes_count_towards_the_length_of_a_quote():
    assert quote("\x1b" * 8, limit=8) == '"\\x1b\\x1b..."'


@pytest.mark.parametrize(("count", "last"), [(10, "9"), (11, "10"), (12, "and 2 more faults")])
def test_cutting_a_list_twice_keeps_its_count(count, last):
    assert first_faults(first_faults(map(str, range(count))))[-1] == last
