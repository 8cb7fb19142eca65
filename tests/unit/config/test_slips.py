"""A stray tab, or a word in another letter case, gives the clean result or is named."""

import json

import pytest

from nodeplugin.admission.objects import Pod
from nodeplugin.config.documents import parse_documents
from nodeplugin.config.letter_case import check_fields
from nodeplugin.discovery.kubelet import given_kubelet
from nodeplugin.errors import BadInputError
from tests.hosts import saved_ways
from tests.machines import build_machine, write, write_sysfs

CONFIG = """\
pools:
  - name: default
    cpus: 2-3
reservedCpus: 0
"""
POLICY = """\
kind: SharedCpuPolicy
spec:
  maxUnavailable: 2
  config:
    sharedCpus: 2-3
    reservedCpus: 0
"""
PROFILE = """\
kind: PerformanceProfile
metadata:
  annotations:
    nodeplugin.io/split-by: none
spec:
  cpu:
    reserved: 0
    shared: 2-3
  workloadHints:
    mixedCpus: true
"""
POD = """\
kind: Pod
metadata:
  labels:
    Name: mine
spec:
  containers:
    - name: app
      resources:
        limits:
          openshift.io/shared-cpus: 1
"""
FILES = {"config": CONFIG, "policy": POLICY, "profile": PROFILE}
CLEAN = {"pools": [{"name": "default", "cpus": "2-3"}]}


@pytest.fixture(scope="module")
def sysfs(tmp_path_factory):
    return write_sysfs(tmp_path_factory.mktemp("sys"), build_machine())


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_the_way_it_was_saved_does_not_matter(pools, text):
    for way, data in saved_ways(text).items():
        assert json.loads(pools(data)[1]) == CLEAN, way


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_tab_for_any_lines_indentation_is_harmless_or_named(pools, text):
    lines = text.splitlines()
    for at, line in enumerate(lines):
        for tabbed in (f"\t{line.lstrip()}", f" \t{line.lstrip()}", f"\t{line}"):
            code, out, err = pools("\n".join([*lines[:at], tabbed, *lines[at + 1 :]]))
            if code:
                assert f"line {at + 1} is indented with a tab" in " ".join(err.split())
            else:
                assert json.loads(out) == CLEAN, tabbed


def test_tabs_that_may_be_four_or_eight_wide_are_refused_if_that_matters():
    """At four, the ticket would silently become a key of the container."""
    with pytest.raises(BadInputError, match="line 10 is indented with a tab"):
        parse_documents(POD.replace(" " * 10, "\t  ").encode())
    assert parse_documents(POD.replace("    Name", "\tName").encode()) == parse_documents(
        POD.encode()
    )


@pytest.mark.parametrize("name", FILES)
def test_any_key_in_capitals_is_named_with_its_right_spelling(pools, name):
    text = FILES[name]
    for key in (line.strip(" -").partition(":")[0] for line in text.splitlines()):
        code, _, err = pools(text.replace(f"{key}:", f"{key.upper()}:", 1))
        assert (code, f'"{key.upper()}"' in err, f'"{key}"' in err) == (2, True, True), err


@pytest.mark.parametrize(
    ("text", "want"),
    [
        (POLICY.replace("CpuPolicy", "CPUPolicy"), 'letter case; write "SharedCpuPolicy"'),
        (PROFILE.replace("Performance", "performance"), 'letter case; write "PerformanceProfile"'),
        (POLICY.replace("CpuPolicy", "CpusPolicy"), 'config; did you mean "SharedCpuPolicy"?'),
        (POLICY.partition("\n")[2], 'no "kind"; add kind: SharedCpuPolicy'),
        (POLICY.replace("    reserved", "  reserved"), "indent it under spec.config"),
    ],
)
def test_a_wrong_kind_or_level_is_named(pools, text, want):
    code, _, err = pools(text)
    assert (code, want in err, "unknown key" in err) == (2, True, False), err


def test_a_profile_for_the_kubelet_is_not_read_without_a_miscased_hint(tmp_path):
    file = write(tmp_path / "profile.yaml", PROFILE.replace("mixedCpus", "mixedCPUs"))
    with pytest.raises(BadInputError, match='write "mixedCpus"'):
        given_kubelet(tmp_path, [file], [])


def test_a_manifest_with_a_miscased_kind_says_so(cli, tmp_path):
    file = write(tmp_path / "pod.yaml", POD.replace("Pod", "pod"))
    code, _, err = cli("explain", "-f", file, "--run-dir", tmp_path)
    assert (code, 'write "Pod"' in err) == (2, True)


@pytest.mark.parametrize("key", ["labels", "containers", "resources", "limits"])
def test_a_pods_fields_are_checked_at_every_depth_and_its_labels_are_not(key):
    check_fields(parse_documents(POD.encode())[0], Pod)
    [pod] = parse_documents(POD.replace(key, key.title()).encode())
    with pytest.raises(BadInputError, match=f'"{key.title()}" is in the wrong letter case'):
        check_fields(pod, Pod)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (POD.replace("limits", "Limits"), "limits"),
        ("kind: Deployment\nspec: {Template: {}}", "template"),
        (f"kind: ResourceClaim\nspec: {{Devices: {{}}}}\n---\n{POD}", "devices"),
    ],
)
def test_a_manifest_with_a_miscased_key_says_so(cli, tmp_path, text, key):
    code, _, err = cli("explain", "-f", write(tmp_path / "pod.yaml", text), "--run-dir", tmp_path)
    assert (code, f'write "{key}"' in err) == (2, True)
