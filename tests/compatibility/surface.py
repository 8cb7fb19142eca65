"""Lists what this checkout offers to other programs.

Each line of a release's list must be in this checkout's list of the same name.
"""

import contextlib
import json
import tomllib
from pathlib import Path

import yaml

from tests.compatibility import every_feature, flags, fleet, inputs, reports, scenario, served
from tests.compatibility.shapes import key_paths
from tests.standins.api_server import NODE
from tests.standins.pages import free_port
from tests.standins.rig import eventually
from tests.standins.runtime import RefusedError

LISTS = (
    *("annotations", "api-objects", "chart-values", "config-keys", "container", "entry-points"),
    *("flags", "json-keys", "metrics", "plan-files", "routes"),
)
_CHECKOUT = Path(__file__).parents[2]


def collect():
    values = yaml.safe_load((_CHECKOUT / "daemonset/values.yaml").read_text())
    project = tomllib.loads((_CHECKOUT / "pyproject.toml").read_text())["project"]
    lists = {name: set() for name in LISTS}
    lists["annotations"].update(inputs.annotations())
    lists["chart-values"].update(key_paths(values))
    schema = json.loads((_CHECKOUT / "daemonset/values.schema.json").read_text())["properties"]
    for key in ("dra", "fleet"):  # these switches take more than the type of their default
        for choice in schema[key]["properties"]["enabled"]["enum"]:
            lists["chart-values"].update(key_paths({key: {"enabled": choice}}))
    lists["config-keys"].update(inputs.config_keys())
    lists["api-objects"].update(fleet.custom_resources())
    lists["entry-points"].update(map(" ".join, project["scripts"].items()))
    lists["flags"].update(flags.collect(with_kubectl_plugin=True))
    with scenario.fresh_rig() as rig:
        _tour(rig, lists)
        lists["routes"].update(served.webhook_routes(rig.root / "webhook"))
    with every_feature.fresh_node() as node:
        _tour_every_feature(node, lists)
    return lists


def _tour(rig, lists):
    port = free_port()

    def note(*groups):
        lists["metrics"].update(served.metrics(port))
        for group in groups:
            for title, report in group(rig):
                lists["json-keys"] |= key_paths(report, title)

    rig.start(scenario.config(), f"--metrics-address=127.0.0.1:{port}", "--log-format=json")
    scenario.populate(rig)
    lists["container"].update(_given_to(rig, rig.runtime.containers["plain"]))
    _make_trouble(rig)
    lists["routes"].update(served.daemon_routes(port, "ready"))
    note(reports.of_the_machine, reports.of_the_daemon, reports.of_doctor)
    lists["plan-files"].update(path.name for path in rig.root.glob("plan/*"))
    planned = rig.root.glob("plan-with/*/*")
    lists["plan-files"].update(f"{path.name} with {path.parent.name}" for path in planned)
    note(reports.of_maintenance, reports.of_threads)

    rig.reload("pools: none")
    rig.runtime.close()
    eventually(lambda: not rig.status()["ready"])
    lists["routes"].update(served.daemon_routes(port, "unready"))
    note(reports.of_the_daemon)
    for line in rig.log().splitlines():
        lists["json-keys"] |= key_paths(json.loads(line), "log")


def _tour_every_feature(node, lists):
    rig, api = node.rig, node.api

    def ask_plugin(command, *argv):
        report = fleet.plugin_report(api, command, *argv)
        lists["json-keys"] |= key_paths(report, f"kubectl-nodeplugin:{command}")

    every_feature.populate(node)
    with contextlib.suppress(RefusedError):
        node.run_with_ticket("refused", "14", 3, pool="absent")
    eventually(lambda: node.reported().get("waiting"))
    lists["metrics"].update(served.metrics(node.port))
    lists["json-keys"] |= key_paths(scenario.report(rig, "status"), "status")
    for pod in ("ran/quiet", "ran/seated", "ran/refused"):
        lists["json-keys"] |= key_paths(scenario.report(rig, "explain", pod), "explain")
        ask_plugin("explain", pod)
    given = _given_to_container(rig, rig.runtime.containers["seated"])
    lists["container"].update(f"with a claim: {line}" for line in given)
    for command in ("status", "doctor", "pods"):
        ask_plugin(command)
    for command in ("cordon", "drain", "uncordon"):
        ask_plugin(command, "d", NODE)
    ask_plugin("rebalance", "--dry-run")
    lists["json-keys"] |= key_paths(scenario.report(rig, "rebalance", "--grace=0"), "rebalance")
    first, *others = every_feature.POLICY_CONFIG["pools"]
    # The node has to take a turn to apply this change.
    node.set_policy(pools=[first | {"cpus": "1"}, *others])
    ask_plugin("rollout", "all", "--timeout=30s")
    told = {f"SharedCpus{word}" for word in ("Granted", "Waiting", "Moved", "Lost")}
    eventually(lambda: told <= {each["reason"] for each in list(api.objects["events"].values())})
    lists["api-objects"].update(fleet.written_objects(api))


def _make_trouble(rig):
    """Cause a refusal and a split group, and start containers while the daemon is cut off."""
    with contextlib.suppress(RefusedError):
        scenario.run(rig, "refused", "14", 6, pool="absent")
    rig.runtime.slip_in(scenario.container(rig, "late", "14", 7, group="du", pool="b"))
    rig.runtime.slip_in(scenario.container(rig, "unserved", "15", 8, pool="absent"))
    rig.runtime.listen()
    rig.runtime.accept()
    rig.wait_ready()
    rig.runtime.update(rig.runtime.containers["plain"], "4")


def _given_to_container(rig, container):
    yield from (f"variable {entry.decode()}" for entry in container.env)
    yield from (
        f"file {name} {(Path(container.mounts[0].source) / name).read_text()!r}"
        for name in rig.files(container)
    )


def _given_to(rig, container):
    yield from _given_to_container(rig, container)
    for resource in (*scenario.config()["resources"], "nodeplugin.io/shared-cpu-percent"):
        eventually(lambda resource=resource: rig.tickets(resource))
        for mount in rig.kubelet.plugins[resource].allocate("9").mounts:
            source = mount.host_path.removeprefix(f"{rig.run_dir}/")
            yield f"mount {mount.container_path} from {source} for {resource}"
