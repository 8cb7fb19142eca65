"""Preludes: pieces of Python that run in the daemon's process before the daemon does.

A prelude shortens an interval, replaces a function or sets a trap. Join several with `+`, and pass
the result to `Rig.start` as `prelude`, or to `daemon_program`.

This is the only module of the tests whose strings patch the product. Each target is written out as
one whole dotted path, and a prelude fails if its target does not exist. Each import costs the
daemon memory, which benchmarks measure. `tests/unit/tooling/test_preludes.py` runs each of them.
"""

import itertools


def _need(path):
    """Import the module of a function, constant, class or method, and fail if it is not there."""
    *owners, _ = path.split(".")
    module = ".".join(itertools.takewhile(lambda name: not name[0].isupper(), owners))
    return f"import {module}\n{path}\n"


def _set(path, expression):
    """Give an existing attribute the value of an expression, in which `real` is its old value."""
    return f"{_need(path)}{path} = (lambda real: {expression})({path})\n"


def _wrap(path, source):
    """Replace a function by the `wrapper` in `source`, whose first argument is the real one."""
    call = "lambda *args, _wrapper=wrapper, **named: _wrapper(real, *args, **named)"
    return f"{source}\n{_set(path, call)}"


def daemon_program(prelude=""):
    """A program for `python -c` that runs a prelude and then the command in its arguments."""
    return f"{prelude}\nfrom nodeplugin.cli import main\nraise SystemExit(main())\n"


# Intervals and time limits

# Drift is repaired, and a container that never started is rolled back, within a fifth of a second.
QUICK_REPAIRS = _set("nodeplugin.daemon.enforcement.drift.DRIFT_SECONDS", 0.2) + _set(
    "nodeplugin.daemon.granting.pending.START_SECONDS", 0.2
)
# Tuning is checked ten times a second, and a start waits for it almost as long as NRI allows.
QUICK_TUNING = _set("nodeplugin.daemon.enforcement.tuner.PASS_SECONDS", 0.1) + _set(
    "nodeplugin.daemon.enforcement.tuner.START_SECONDS", 1.3
)
# The daemon looks for a new irqbalance ten times a second.
QUICK_TUNING_FACTS = _set("nodeplugin.daemon.enforcement.tuner.FACTS_SECONDS", 0.1)
# A resource's name passes between tickets and DRA as soon as it can.
_DRA = "nodeplugin.daemon.frontends.dra"
QUICK_RESOURCE_HANDOVER = (
    _set(f"{_DRA}.extended_resource.LOOK_SECONDS", 0.1)
    + _set(f"{_DRA}.extended_resource.SETTLED_SECONDS", 0.1)
    + _set(f"{_DRA}.extended_resource.UNUSED_SECONDS", 0.3)
    + _set(f"{_DRA}.extended_resource.GIVE_UP_SECONDS", 0.5)
    + _set(f"{_DRA}.jobs.ASK_AGAIN_SECONDS", 0.1)
    + _set("nodeplugin.daemon.frontends.device_plugin.RETRY_SECONDS", 0.1)
)
# A fresh node hardly waits for an install to make the class.
QUICK_INSTALL = _set(f"{_DRA}.support.INSTALL_SECONDS", 0.5)
# The heartbeat is sent, and the node's status is looked at, five times a second.
QUICK_FLEET_REPORTS = (
    _set("nodeplugin.apiserver.fleet.HEARTBEAT_SECONDS", 0.2)
    + _set("nodeplugin.daemon.fleet.shared_cpu_node.LOOK_SECONDS", 0.2)
    + _set("nodeplugin.daemon.fleet.shared_cpu_node.REREAD_SECONDS", 0.2)
)
# No watch is checked by a new list, which otherwise comes at each half minute of the clock.
NO_ROUTINE_LISTS = _set("nodeplugin.daemon.fleet.api.until_tick", "lambda _: None")
# An automatic move that has failed is tried again at once.
QUICK_MOVE_RETRIES = _set("nodeplugin.daemon.moves.automatic.RETRY_SECONDS", 0.05)
# The daemon soon gives up on a claim that it cannot prepare.
SHORT_PREPARE_TIMEOUT = _set("nodeplugin.daemon.frontends.dra.prepare.PREPARE_SECONDS", 0.3)
# The daemon soon gives up on a request to the API server.
SHORT_API_TIMEOUT = _set("nodeplugin.apiserver.client.REQUEST_SECONDS", 1)
# The daemon soon gives up on a CRI call to the runtime.
SHORT_CRI_TIMEOUT = _set("nodeplugin.kubelet.cri.TIMEOUT_SECONDS", 1.5)
# The daemon soon gives up on a runtime that does not synchronise.
SHORT_NRI_HANDSHAKE = _set("nodeplugin.nri.connection.HANDSHAKE_SECONDS", 0.5)
# Each request to the API server opens a connection, and so reads the credentials again.
NO_API_CONNECTION_REUSE = _set("nodeplugin.apiserver.connections.LIFE_SECONDS", 0)


def refusals_expire_after(seconds):
    """A refused pod that is not tried again for this long no longer counts as waiting."""
    often = _set("nodeplugin.daemon.granting.pending.EXPIRY_LOOK_SECONDS", 0.2)
    return often + _set("nodeplugin.daemon.granting.pending.UNTRIED_SECONDS", seconds)


def last_sweep(trigger):
    """The first sweep to find the file `trigger` removes it, and no other sweep follows."""
    source = f"""
import os
def wrapper(real, period):
    return os.remove({str(trigger)!r}) if os.path.exists({str(trigger)!r}) else real(period)
"""
    sweep = "nodeplugin.daemon.enforcement.sweep"
    return _set(f"{sweep}.forks.MOST_WAKES", 1e9) + _wrap(f"{sweep}.sweep.until_tick", source)


def default_grace(seconds):
    """A move that names no grace time gives threads this long to leave the old pool."""
    options = "nodeplugin.daemon.moves.steps.MoveOptions"
    defaults = _set(f"{options}.__new__.__defaults__", f"({seconds}, *real[1:])")
    return f"{defaults}assert {options}._fields[0] == 'grace'\n"


# The node, as the daemon sees it


def kernel(release):
    """The daemon takes this for the kernel's release when it decides whether a move is safe."""
    return _set("nodeplugin.host.threads.kernel_keeps_pinning", f"lambda: real({release!r})")


def openshift_marker(file):
    """The daemon takes this file for the one by which OpenShift's kubelet serves shared CPUs."""
    return _set(
        "nodeplugin.daemon.frontends.device_plugin.OPENSHIFT_MARKER", f"type(real)({str(file)!r})"
    )


def systemd_in_files(told, bus):
    """Each unit whose quota is set is added to the file `told`. It fails until `bus` exists."""
    error = "nodeplugin.errors.OperationError"
    source = f"""
import os
def wrapper(real, unit, percent):
    with open({str(told)!r}, "a") as file:
        print(unit, file=file)
    if not os.path.exists({str(bus)!r}):
        raise {error}(f"no bus for {{unit}}")
"""
    quick = _set("nodeplugin.daemon.enforcement.systemd_quotas.RETRY_SECONDS", 0.1)
    return quick + _need(error) + _wrap("nodeplugin.host.systemd.set_unit_quota", source)


# A directory of plain files can be removed as a cgroup can, with its files still in it.
PLAIN_FILE_CGROUPS = _set("os.rmdir", "lambda path: os.rename(path, f'{path}.removed')")
# Nothing on the pool is measured, so nobody is held back either.
NO_POOL_METER = _set(
    "nodeplugin.daemon.enforcement.sweep.pool_meter.PoolMeter.begin", "lambda *_: set()"
)
# The daemon may have 1,024 files open, which is a common default.
FEW_OPEN_FILES = "import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))\n"


# A node of a fleet


def in_a_fleet(grace):
    """Moves are allowed and take `grace` seconds, and `doctor` does not examine this machine."""
    no_checks = _set("nodeplugin.daemon.fleet.health.FIRST_SECONDS", 1e6)
    return kernel("6.12") + default_grace(grace) + no_checks


def _checks_that_return(findings):
    at_once = _set("nodeplugin.daemon.fleet.health.FIRST_SECONDS", 0)
    return at_once + _set("nodeplugin.daemon.fleet.health._run", f"lambda command, _: {findings}")


# The daemon's own runs of `doctor` and `verify` find nothing. It goes after `in_a_fleet`.
NO_FINDINGS = _checks_that_return("[]")


def one_finding_each(**severities):
    """The daemon's own run of each command finds `by-COMMAND`. It goes after `in_a_fleet`."""
    finding = "nodeplugin.apiserver.fleet.FindingStatus"
    findings = f"[{finding}('by-' + command, {severities!r}[command])]"
    return _need(finding) + _checks_that_return(findings)


# An answer that nobody withdraws soon expires, and an order hardly waits for a place.
QUICK_ANSWERS = _set("nodeplugin.daemon.fleet.measurements.KEEP_SECONDS", 3) + _set(
    "nodeplugin.daemon.fleet.measurements.QUEUE_SECONDS", 0.2
)


# Faults


def full_disk(trigger, only=""):
    """While the file `trigger` exists, no file can be made whose path holds `only`."""
    source = f"""
def wrapper(real, path, flags, *rest, **named):
    if flags & os.O_CREAT and {only!r} in str(path) and os.path.exists({str(trigger)!r}):
        raise OSError(28, os.strerror(28))
    return real(path, flags, *rest, **named)
"""
    no_free_files = f"""
def wrapper(real, path):
    disk = real(path)
    is_full = {only!r} in str(path) and os.path.exists({str(trigger)!r})
    return os.statvfs_result((*disk[:5], 1000, 0, 0, *disk[8:])) if is_full else disk
"""
    return _wrap("os.open", source) + _wrap("os.statvfs", no_free_files)


def failing_drift_check(trigger):
    """While the file `trigger` exists, the check for drift fails with too many open files."""
    source = f"""
import os
def wrapper(real, *arguments):
    if os.path.exists({str(trigger)!r}):
        raise OSError(24, os.strerror(24))
    return real(*arguments)
"""
    quick = QUICK_REPAIRS + _set("nodeplugin.daemon.background.RECOVERED_SECONDS", 0.5)
    return quick + _wrap("nodeplugin.daemon.enforcement.drift.DriftRepair._has_drifted", source)


def failing_registration(trigger, resource):
    """While the file `trigger` exists, the tickets' job fails after it has begun on `resource`."""
    source = f"""
import os
def wrapper(real, tickets, resource):
    registration = real(tickets, resource)
    if {resource!r} in tickets._plugins and os.path.exists({str(trigger)!r}):
        raise OSError(24, os.strerror(24))
    return registration
"""
    quick = _set("nodeplugin.daemon.background.LAST_RETRY_SECONDS", 0.2)
    target = "nodeplugin.daemon.frontends.device_plugin.Tickets._registration"
    return quick + _wrap(target, source)


def slow_planning(sign):
    """Planning takes a tenth of a second for each move, and makes the file `sign` as it begins."""
    source = f"""
import time
def wrapper(real, *arguments):
    open({str(sign)!r}, "w").close()
    time.sleep(0.1)
    return real(*arguments)
"""
    return _wrap("nodeplugin.placement.moves._move_together", source)


# A write of a wake latency or a governor does not return while the test lasts.
STUCK_TUNING_WRITES = "import time\n" + _set(
    "nodeplugin.tuning.reconciler.write_setting", "lambda *_: time.sleep(99)"
)


# Crashes

# The daemon kills itself as soon as it has answered a CreateContainer.
KILL_AFTER_A_CREATION = "import os\n" + _set(
    "nodeplugin.daemon.nri.hooks.Hooks.answered",
    "lambda _, method, seconds: method == 'CreateContainer' and os.kill(os.getpid(), 9)",
)
MOVE_STEPS = ("recorded", "widened", "files written", "re-pinned", "narrowing recorded", "narrowed")


def kill_in_a_move(trap):
    """The daemon kills itself at the one of `MOVE_STEPS` that the file `trap` names, if it exists.

    Automatic moves get a short grace time too, so that the next daemon soon finishes the move.
    """
    reached = f"""
import os, pathlib
def reached(step):
    trap = pathlib.Path({str(trap)!r})
    if trap.exists() and trap.read_text().strip() == step:
        trap.unlink()
        os.kill(os.getpid(), 9)
"""
    push = """
async def wrapper(real, self, grant):
    reached("narrowing recorded" if grant.leaving is None else "recorded")
    await real(self, grant)
    reached("narrowed" if grant.leaving is None else "widened")
"""
    repin = """
def wrapper(real, *arguments):
    reached("files written")
    count = real(*arguments)
    reached("re-pinned")
    return count
"""
    return (
        reached
        + _wrap("nodeplugin.daemon.enforcement.cpusets.Cpusets.push_cpuset", push)
        + _wrap("nodeplugin.daemon.moves.steps.repin", repin)
        + default_grace(0.1)
    )


def kill_in_setup(step, calls):
    """The installed `setup` kills itself when the function `step` has returned so many times."""
    source = f"""
import itertools, os, sys
sys.argv[0], returns = "/usr/local/bin/nodeplugin", itertools.count(1)
def wrapper(real, *arguments):
    result = real(*arguments)
    if next(returns) == {calls}:
        os.kill(os.getpid(), 9)
    return result
"""
    paths = {
        "write_files": "nodeplugin.setup.state.write_files",
        "exclusive_holders": "nodeplugin.setup.node.LocalNode.exclusive_holders",
        "start_kubelet": "nodeplugin.setup.node.LocalNode.start_kubelet",
    }
    return "".join(map(_need, paths.values())) + _wrap(paths[step], source)


def kill_after_each_tuning_step(marks):
    """The daemon kills itself after the first setting that it changes or puts back.

    Each new daemon repeats an order to irqbalance, whose answer lags. So an order kills only the
    first time, and is then remembered in a file whose name begins with `marks`. The daemon's
    modules are imported here, so that a caller can start each new daemon quickly by a fork.
    """
    set_ban = "nodeplugin.host.irqbalance.set_ban"
    source = f"""
import os
import nodeplugin.daemon.main
import nodeplugin.tuning.facts
import nodeplugin.tuning.reconciler
def wrapper(real, self, action):
    real(self, action)
    if {set_ban}.__name__ in repr(action):
        if os.path.exists(told := f"{marks}.{{action.args[-1]}}"):
            return
        open(told, "w").close()
    os.kill(os.getpid(), 9)
"""
    return _need(set_ban) + _wrap("nodeplugin.tuning.journal.TuningJournal.step", source)


# Parts of the product that a test runs without the daemon

# The modules of `nodeplugin keep` are imported, and nothing else.
IMPORT_KEEPER = "import nodeplugin.cli.keep\n"
# The function that asks systemd for a unit's quota is bound to the name `set_unit_quota`.
IMPORT_SET_UNIT_QUOTA = "from nodeplugin.host.systemd import set_unit_quota\n"


# The kernel refuses the mask of each process's first thread, as it does under SCHED_DEADLINE.
REFUSED_MASK_OF_MAIN_THREADS = _wrap(
    "nodeplugin.host.threads.pin",
    """
import os
def wrapper(real, thread, cpus):
    if str(thread) in os.listdir("/proc"):
        raise OSError(16, os.strerror(16))
    return real(thread, cpus)
""",
)
