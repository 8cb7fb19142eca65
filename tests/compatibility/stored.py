"""Records a daemon's directories as it is killed in a move, and restores them.

A release's folder holds the node of `scenario`. From 0.2.0 on, it also has a folder for the node of
`every_feature`, and a folder for the journal of `setup`. From 0.3.0 on, it has one for `borrowing`.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from google.protobuf import text_format

from nodeplugin.stubs import nri_pb2 as nri
from tests import lending
from tests.compatibility import borrowing, every_feature, load, scenario
from tests.compatibility.setup_journal import SetupNode
from tests.machines import cpus, write
from tests.standins.rig import eventually

EVERY_FEATURE, SETUP, BORROWING = "every-feature", "setup", "borrowing"
DIRECTORIES = ("run", "state", "cdi")
_ROOT = "/RIG"  # stands for the rig's directory, in every recorded file
_MONOTONIC = re.compile(r'("(?:granted|started|ends)_at":)([0-9.]+)')


def record(release):
    with scenario.fresh_rig() as rig:
        rig.start(scenario.config(maxContainers=30))
        rig.reload(scenario.config())  # only offer.json now knows of 30 tickets
        scenario.populate(rig)
        _record_in_a_move(rig, release, last_started="loner")
    with every_feature.fresh_node() as node:
        every_feature.populate(node)
        _record_in_a_move(node.rig, release / EVERY_FEATURE, last_started="disowned")
        _record_kernel(node, release / EVERY_FEATURE)
    with tempfile.TemporaryDirectory() as directory:
        SetupNode(Path(directory)).record(release / SETUP)
    with lending.fresh_rig() as rig:
        borrowing.populate(rig)
        reported = observe(rig)
        rig.kill()
        borrowing.save_masks(rig)
        _copy(rig, release / BORROWING, reported)


def _record_in_a_move(rig, folder, last_started):
    """Kill the daemon in a drain, and copy its directories to `folder`."""
    drain = ["drain", "d", "--grace=1h", "--force", f"--run-dir={rig.run_dir}"]
    with subprocess.Popen(
        [sys.executable, "-m", "nodeplugin", *drain],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ):
        try:
            eventually(lambda: rig.files(rig.runtime.containers["mover"])["pool"] == "c")
            history = rig.state_dir / "history.json"
            eventually(lambda: history.exists() and last_started in history.read_text())
            reported = observe(rig)
        finally:
            rig.kill()
    _copy(rig, folder, reported)


def _copy(rig, folder, reported):
    """Copy a dead daemon's directories, with its config, its report and the runtime's list."""
    _put(folder, files(rig.root))
    listed = [("pods", pod) for pod in rig.runtime.pods.values()]
    listed += [("containers", container) for container in rig.runtime.containers.values()]
    lines = (f"{k} {{ {text_format.MessageToString(v, as_one_line=True)} }}" for k, v in listed)
    write(folder / "runtime.txtpb", "\n".join(lines).replace(str(rig.root), _ROOT))
    write(folder / "config.json", rig.config_file.read_text().strip())
    write(folder / "reported.json", json.dumps(reported, indent=1))


def _record_kernel(node, folder):
    """Record the settings that the daemon has tuned, and the counters that it has read."""
    root, counters = node.rig.root, node.rig.runtime.cgroup_root.rglob("cpu.stat")
    paths = sorted([*node.kernel.differences(node.untuned), *counters])
    settings = {str(path.relative_to(root)): path.read_text().strip() for path in paths}
    kernel = {"files": settings, "irqbalance": str(node.irqbalance.ban)}
    write(folder / "kernel.json", json.dumps(kernel, indent=1))


def files(root):
    """Return the text of each regular file that a rig or a record stores, by its path."""
    paths = (path for name in DIRECTORIES for path in sorted((root / name).rglob("[!.]*")))
    return {
        str(path.relative_to(root)): path.read_text().replace(str(root), _ROOT)
        for path in paths
        if path.is_file()
    }


def _put(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def observe(rig):
    status = scenario.report(rig, "status")
    pods = (f"{entry['namespace']}/{entry['pod']}" for entry in status["containers"])
    explained = (scenario.report(rig, "explain", pod)["containers"] for pod in pods)
    observed = {
        "tickets": len(rig.tickets()),
        "pools": {pool["name"]: pool for pool in status["pools"]},
        "problems": status["problems"],
        "containers": {entry["id"]: entry for entries in explained for entry in entries},
    }
    return json.loads(json.dumps(observed).replace(str(rig.root), _ROOT))


def restore(rig, folder):
    """Put the rig in the recorded node's state, with no daemon running."""
    texts = _in_this_boot(files(folder))
    _put(rig.root, {name: text.replace(_ROOT, str(rig.root)) for name, text in texts.items()})
    rig.configure((folder / "config.json").read_text())
    text = (folder / "runtime.txtpb").read_text().replace(_ROOT, str(rig.root))
    listed = text_format.Parse(text, nri.SynchronizeRequest())
    for pod in listed.pods:
        rig.runtime.pods[pod.id] = pod
        write(rig.pod_quota_file(pod), "max 100000")
    for container in listed.containers:
        state = container.state
        rig.runtime.slip_in(container)
        container.state = state
        write(rig.runtime.cgroup(container) / "cgroup.threads", "")
        for mount in container.mounts:  # git keeps no empty directory
            Path(mount.source).mkdir(parents=True, exist_ok=True)


def restore_every_feature(node, folder):
    restore(node.rig, folder)
    kernel = load(folder / "kernel.json")
    for name, text in kernel["files"].items():
        write(node.rig.root / name, text)
    node.irqbalance.ban = cpus(kernel["irqbalance"])
    (node.rig.run_dir / "wait-for-nodeplugin").symlink_to(node.rig.root / "dead-daemon")


def end_grace_times(rig):
    for path in rig.run_dir.glob("moves/*.json"):
        write(path, json.dumps(load(path) | {"ends_at": time.monotonic()}))


def _in_this_boot(texts):
    """Shift the recorded monotonic times so that the latest grant or start is now.

    A real run directory never outlasts its boot, so its times always fit the clock.
    """
    found = _MONOTONIC.findall("".join(texts.values()))
    shift = time.monotonic() - max(float(at) for key, at in found if "ends" not in key)
    return {
        name: _MONOTONIC.sub(lambda match: f"{match[1]}{float(match[2]) + shift}", text)
        for name, text in texts.items()
    }
