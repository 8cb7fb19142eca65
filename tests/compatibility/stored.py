"""A daemon's run and state directories: recorded as it is killed in a move, and put back."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from google.protobuf import text_format

from nodeplugin.stubs import nri_pb2 as nri
from tests.compatibility import scenario
from tests.machines import write
from tests.standins.rig import eventually

_ROOT = "/RIG"  # stands for the rig's directory in the runtime's mounts
_MONOTONIC = re.compile(r'("(?:granted|started)_at":)([0-9.]+)')


def record(rig, folder):
    """Beside the directories go the config, the runtime's list, and what the daemon reported."""
    rig.start(scenario.config(maxContainers=30))
    rig.reload(scenario.config())  # only offer.json now knows of 30 tickets
    scenario.populate(rig)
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
            eventually(lambda: history.exists() and "loner" in history.read_text())
            reported = observe(rig)
        finally:
            rig.kill()
    for directory in (rig.run_dir, rig.state_dir):
        for path in filter(Path.is_file, directory.rglob("*")):
            copy = folder / path.relative_to(rig.root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    listed = [("pods", pod) for pod in rig.runtime.pods.values()]
    listed += [("containers", container) for container in rig.runtime.containers.values()]
    lines = (f"{k} {{ {text_format.MessageToString(v, as_one_line=True)} }}" for k, v in listed)
    write(folder / "runtime.txtpb", "\n".join(lines).replace(str(rig.root), _ROOT))
    write(folder / "config.json", rig.config_file.read_text().strip())
    write(folder / "reported.json", json.dumps(reported, indent=1))


def observe(rig):
    status = scenario.report(rig, "status")
    pods = (f"{entry['namespace']}/{entry['pod']}" for entry in status["containers"])
    explained = (scenario.report(rig, "explain", pod)["containers"] for pod in pods)
    return {
        "tickets": len(rig.tickets()),
        "pools": {pool["name"]: pool for pool in status["pools"]},
        "problems": status["problems"],
        "containers": {entry["id"]: entry for entries in explained for entry in entries},
    }


def restore(rig, folder):
    """Leave the rig as the recorded node was, with no daemon."""
    for directory in (rig.run_dir, rig.state_dir):
        shutil.copytree(folder / directory.name, directory)
    _move_to_this_boot(list(rig.run_dir.glob("grants/*.json")))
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


def _move_to_this_boot(records):
    """A run directory never outlasts its boot, so make its latest time the present."""
    times = (float(match[2]) for path in records for match in _MONOTONIC.finditer(path.read_text()))
    shift = time.monotonic() - max(times)
    for path in records:
        path.write_text(_MONOTONIC.sub(lambda m: f"{m[1]}{float(m[2]) + shift}", path.read_text()))
