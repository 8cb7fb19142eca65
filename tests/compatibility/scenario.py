"""A node with a grant of every kind. Later releases may add pods, but must not change these."""

import contextlib
import io
import json

from nodeplugin.cli import main
from tests.machines import write
from tests.standins.rig import RESOURCE, eventually, temporary_rig
from tests.standins.runtime import RefusedError

POOLS = {"a": "0-1", "b": "2-3", "c": "8", "d": "9", "own": "10-11"}


def config(pools=POOLS, **more):
    return {
        "pools": [{"name": name, "cpus": cpus} for name, cpus in pools.items()],
        "resources": [RESOURCE, "openshift.io/mutualcpu"],
        "allowExclusivePools": True,
        "maxContainers": 20,
    } | more


@contextlib.contextmanager
def fresh_rig():
    with temporary_rig() as rig:
        write(rig.sysfs / "bus/pci/devices/0000:81:00.0/numa_node", 1)
        yield rig


def report(rig, *argv):
    """Run a command against the rig's daemon, and return what it prints with --json."""
    return printed(*argv, "--run-dir", rig.run_dir)


def printed(*argv, program=main):
    out, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        code = None
        with contextlib.suppress(SystemExit):
            code = program([*map(str, argv), "--json"])
    assert out.getvalue(), f"{argv} ended with {code}: {errors.getvalue()}"
    return json.loads(out.getvalue())


def container(rig, name, exclusive, ticket, budget=0, mixed=True, **pod):
    """Build a container whose id is its pod's name, so its record has one name in every release."""
    made = rig.container(rig.pod(name, **pod), exclusive, mixed=mixed, ticket=ticket, budget=budget)
    made.id = name
    write(rig.runtime.cgroup(made) / "cgroup.threads", "")
    return made


def run(rig, *args, **options):
    made = container(rig, *args, **options)
    create(rig, made)
    rig.runtime.start(made)
    return made


def create(rig, made):
    """Create the container, and try again while the daemon is still looking up a device."""

    def accepted():
        try:
            return rig.runtime.create(made) is not None
        except RefusedError as error:
            if "looking up" not in str(error):
                raise

    eventually(accepted)


def populate(rig):
    """Give the node a grant of every kind. Exclusive CPUs 14 and 15 stay free."""
    rig.runtime.stop(run(rig, "gone", "4", 0, pool="a", sticky_key="cell"))
    run(rig, "plain", "4", 0)
    run(rig, "leader", "5", 1, group="du", pool="a", guard="true", typo="x")
    run(rig, "follower", "6", 2, group="du", guard="1h", near="pci:ff:00.0", budget=50)
    run(rig, "mover", "12", 3, pool="d,c", budget=25)
    run(rig, "loner", "13", 4, pool="own", exclusive_pool="true", fallback_after="30s")
    every_wish = {
        "group": "cu",
        "pool": "absent,c,*",
        "preferred_topology": "l3",
        "required_topology": "socket",
        "near": "pci:81:00.0",
        "sticky_key": "cu-0",
        "coschedule": "required",
        "guard": "5s",
    }
    create(rig, container(rig, "unstarted", "7", 5, budget=10, typo="x", **every_wish))
