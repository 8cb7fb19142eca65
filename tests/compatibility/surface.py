"""This checkout's lists. Each line of a release's list must be in the one of the same name."""

import contextlib
import json
from pathlib import Path

import yaml

from tests.compatibility import flags, inputs, reports, scenario, served
from tests.compatibility.shapes import key_paths
from tests.standins.pages import free_port
from tests.standins.rig import eventually
from tests.standins.runtime import RefusedError

LISTS = (
    *("annotations", "chart-values", "config-keys", "container", "flags"),
    *("json-keys", "metrics", "plan-files", "routes"),
)


def collect():
    values = yaml.safe_load((Path(__file__).parents[2] / "daemonset/values.yaml").read_text())
    lists = {name: set() for name in LISTS}
    lists["annotations"].update(inputs.annotations())
    lists["chart-values"].update(key_paths(values))
    lists["config-keys"].update(inputs.config_keys())
    lists["flags"].update(flags.collect())
    with scenario.fresh_rig() as rig:
        _tour(rig, lists)
        lists["routes"].update(served.webhook_routes(rig.root / "webhook"))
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
    note(reports.of_maintenance, reports.of_threads)

    rig.reload("pools: none")
    rig.runtime.close()
    eventually(lambda: not rig.status()["ready"])
    lists["routes"].update(served.daemon_routes(port, "unready"))
    note(reports.of_the_daemon)
    for line in rig.log().splitlines():
        lists["json-keys"] |= key_paths(json.loads(line), "log")


def _make_trouble(rig):
    """A refusal, a split group, and containers that started while the daemon was cut off."""
    with contextlib.suppress(RefusedError):
        scenario.run(rig, "refused", "14", 6, pool="absent")
    rig.runtime.slip_in(scenario.container(rig, "late", "14", 7, group="du", pool="b"))
    rig.runtime.slip_in(scenario.container(rig, "unserved", "15", 8, pool="absent"))
    rig.runtime.listen()
    rig.runtime.accept()
    rig.wait_ready()
    rig.runtime.update(rig.runtime.containers["plain"], "4")


def _given_to(rig, container):
    yield from (f"variable {entry.decode()}" for entry in container.env)
    yield from (
        f"file {name} {(Path(container.mounts[0].source) / name).read_text()!r}"
        for name in rig.files(container)
    )
    for resource in (*scenario.config()["resources"], "nodeplugin.io/shared-cpu-percent"):
        eventually(lambda resource=resource: rig.tickets(resource))
        for mount in rig.kubelet.plugins[resource].allocate("9").mounts:
            source = Path(mount.host_path).relative_to(rig.run_dir)
            yield f"mount {mount.container_path} from {source} for {resource}"
