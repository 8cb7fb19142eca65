"""The kubectl plugin's command line, and its calls of a stand-in kubectl."""

import json
import shlex
import time
from datetime import datetime

import pytest

from nodeplugin import kubectl
from nodeplugin.apiserver import fleet

# It notes its arguments, and prints the file that is named after its verb and the word after that.
PROGRAM = """#!/bin/sh
cd "${0%/*}"
echo "$*" >> calls
while [ "${1#-}" != "$1" ]; do shift; done
answer="$1-${2%%.*}"
if [ -e "$answer.error" ]; then /bin/cat "$answer.error" >&2; exit 1; fi
/bin/cat "$answer"
"""
NODE = {
    "metadata": {"name": "n1"},
    "spec": {"cordon": ["base"]},
    "status": {
        "leaseNamespace": "nodeplugin",
        "pools": [{"name": "base", "cordonedBy": ["api"]}],
        "containers": [{"namespace": "ran", "pod": "du"}, {"namespace": "default", "pod": "db"}],
        "containerCount": 2,
        "waiting": [{"namespace": "core", "pod": "upf"}],
    },
}
HEARTBEAT = {
    "metadata": {"name": fleet.heartbeat_name("n1"), "namespace": "nodeplugin"},
    "spec": {"renewTime": "2030-01-01T00:00:00Z"},
}


class Plugin:
    def __init__(self, root, capsys):
        self.root, self._capsys = root, capsys
        (root / "kubectl").write_text(PROGRAM)
        (root / "kubectl").chmod(0o755)
        lists = {"nodes": [NODE], "sharedcpunodes": [NODE], "leases": [HEARTBEAT]}
        for kind, items in (lists | {"sharedcpupolicies": []}).items():
            (root / f"get-{kind}").write_text(json.dumps({"items": items}))
        (root / "patch-sharedcpunodes").write_text(json.dumps(NODE))
        (root / "config-view").write_text("ran")

    def run(self, line):
        (self.root / "calls").write_text("")
        try:
            code = kubectl.main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        return code, *self._capsys.readouterr()

    def calls(self):
        return (self.root / "calls").read_text().splitlines()

    def pods(self, line):
        code, out, err = self.run(line)
        assert (code, err) == (0, "")
        return [each["pod"] for key in ("containers", "waiting") for each in json.loads(out)[key]]


@pytest.fixture
def plugin(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(
        time, "time", datetime.fromisoformat(HEARTBEAT["spec"]["renewTime"]).timestamp
    )
    monkeypatch.delenv("KUBECTL_PATH", raising=False)
    return Plugin(tmp_path, capsys)


def test_objects_are_asked_for_by_kind_as_a_raw_path_would_miss_the_servers_prefix(plugin):
    assert plugin.run("status n1")[0] == 0
    assert plugin.calls() == [
        "get nodes --all-namespaces --output=json --chunk-size=500"
        " --field-selector=metadata.name=n1",
        "get sharedcpunodes.v1alpha1.nodeplugin.io --all-namespaces --output=json --chunk-size=500"
        " --field-selector=metadata.name=n1",
        "get leases.v1.coordination.k8s.io --all-namespaces --output=json --chunk-size=500"
        " --show-managed-fields --field-selector=metadata.name=nodeplugin-heartbeat.n1"
        " --selector=nodeplugin.io/heartbeat",
    ]
    assert plugin.run("status -l 'zone in (a)'")[0] == 0
    assert plugin.calls()[0].endswith("--chunk-size=500 --selector=zone in (a)")
    assert 'no policy "p"' in plugin.run("rollout p")[2]
    assert plugin.calls()[0].startswith("get sharedcpupolicies.v1alpha1.nodeplugin.io ")


@pytest.mark.parametrize(
    ("complaint", "advises"),
    [
        ('error: the server doesn\'t have a resource type "sharedcpunodes"', True),
        ("Error from server (NotFound): Unable to list", True),  # kubectl's cache still has it
        ("Error from server (Forbidden): no", False),
    ],
)
def test_a_cluster_with_no_fleet_is_told_from_other_faults(plugin, complaint, advises):
    (plugin.root / "get-sharedcpunodes.error").write_text(complaint)
    code, _, err = plugin.run("status")
    assert (code, "set fleet.enabled" in err, complaint in err) == (1, advises, not advises)


def test_the_kubectl_that_started_the_plugin_comes_before_the_one_on_the_path(plugin, monkeypatch):
    (plugin.root / "kubectl").rename(own := plugin.root / "oc")
    assert "is it on PATH?" in plugin.run("status")[2]
    (plugin.root / "kubectl").symlink_to("/bin/false")
    monkeypatch.setenv("KUBECTL_PATH", str(own))
    assert plugin.run("status")[0] == 0
    own.unlink()
    code, _, err = plugin.run("status")
    assert (code, "check KUBECTL_PATH" in err) == (1, True)


@pytest.mark.parametrize(
    "line",
    [
        "{} cordon base n1",
        "cordon {} base n1",
        "cordon base {} n1",
        "cordon base n1 {}",
        "cordon {} -- base n1",
    ],
)
@pytest.mark.parametrize(
    ("given", "passed"),
    [
        ("--context lab --kubeconfig=k", "--kubeconfig=k --context=lab"),
        ("--token -abc", "--token=-abc"),
        ("-s https://localhost/k8s", "--server=https://localhost/k8s"),
        ("--as-group a --as me --as-group b", "--as=me --as-group=a --as-group=b"),
        ("--insecure-skip-tls-verify", "--insecure-skip-tls-verify=true"),
        ("--insecure-skip-tls-verify=false", "--insecure-skip-tls-verify=false"),
        ("-v 6", "--v=6"),
        ("-v=6", "--v=6"),
        ("-n ran --timeout 5", ""),
    ],
)
def test_flags_can_stand_anywhere_and_reach_every_call(plugin, line, given, passed):
    assert plugin.run(line.format(given)) == (0, "n1: cordoned base\n", "")
    starts = {" ".join(call.split()[: len(passed.split()) + 1]) for call in plugin.calls()}
    assert starts == {f"{passed} {verb}".strip() for verb in ("get", "patch")}


@pytest.mark.parametrize(
    ("line", "want"),
    [
        ("pods --json", ["du", "db", "upf"]),
        ("pods -A -o json", ["du", "db", "upf"]),
        ("pods -Ao json n1", ["du", "db", "upf"]),
        ("pods -n ran --all-namespaces --output=json", ["du", "db", "upf"]),
        ("pods -n ran -ojson", ["du"]),
        ("-o json -ncore pods", ["upf"]),
        ("-n ran -l a=b pods --namespace default -o=json", ["db"]),
        ("pods -n ran --all-namespaces=false -o json", ["du"]),
        ("pods -n=ran -A=true -o json node/n1", ["du", "db", "upf"]),
        ("pods sharedcpunode.nodeplugin.io/n1 -n ran -o json", ["du"]),
        ("explain du -o json", ["du"]),
        ("explain pod/du -o json", ["du"]),
        ("explain pods/upf -n core -o json", ["upf"]),
        ("-n default explain po/db -o json", ["db"]),
        ("-n core explain upf -o json", ["upf"]),
        ("-n core explain ran/du -o json", ["du"]),
    ],
)
def test_the_namespace_and_the_output_are_chosen_as_in_kubectl(plugin, line, want):
    assert plugin.pods(line) == want


def test_an_empty_namespace_is_not_taken_for_an_empty_cluster(plugin):
    assert plugin.run("pods -n x")[1] == 'No container in "x" has a pool or waits for one.\n'


def test_with_no_kubeconfig_a_pod_is_in_the_default_namespace(plugin):
    complaint = plugin.root / "config-view.error"
    complaint.write_text("error: current-context must exist in order to minify")
    assert plugin.pods("explain db -s https://localhost --token t -o json") == ["db"]
    complaint.write_text("error: cannot locate context lba")
    assert plugin.run("explain db --context lba")[0] == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("pods -o yaml", "invalid choice: 'yaml'"),
        ("status pod/du", '"pod/du" must be NAME or node/NAME'),
        ("pods -A=maybe", "'maybe'"),
        ("pods n1 --context", "--context: expected one argument"),
        ("--contxt=lab pods", "unrecognized arguments: --contxt=lab"),
        ("--contxt lab pods", "--contxt"),
        ("drain base -A", "one of the arguments NODE -l/--selector is required"),
        ("--context lab", "required: COMMAND"),
    ],
)
def test_a_bad_command_line_runs_nothing(plugin, line, words):
    code, _, err = plugin.run(line)
    assert (code, words in err.splitlines()[-1], plugin.calls()) == (2, True, [])


def test_a_policy_can_be_named_as_kubectl_prints_it(plugin):
    assert 'no policy "p"' in plugin.run("rollout sharedcpupolicy.nodeplugin.io/p")[2]


@pytest.mark.parametrize(
    ("flag", "is_dry"),
    [
        ("--dry-run", True),
        ("--dry-run=server", True),
        ("--dry-run=client", True),
        ("--dry-run=none", False),
    ],
)
def test_a_dry_run_is_asked_for_as_in_kubectl(plugin, flag, is_dry):
    plugin.run(f"rebalance {flag} --pod pod/du")
    order = f'"namespace":"ran","pod":"du","dryRun":{json.dumps(is_dry)}'
    assert sum(order in call for call in plugin.calls()) == 1
