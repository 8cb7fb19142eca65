"""Python to run before the daemon, which makes it kill -9 itself at a chosen step."""

STEPS = ("recorded", "widened", "files written", "re-pinned", "narrowing recorded", "narrowed")

AFTER_A_CREATION = """
import os
from nodeplugin.daemon.runtime.events import Events
Events.answered = lambda _, method, seconds: method == "CreateContainer" and os.kill(os.getpid(), 9)
"""

_PRELUDE = """
import os, pathlib
from nodeplugin.daemon.enforcement import enforce, move_steps as moves

def reached(step):
    trap = pathlib.Path({trap!r})
    if trap.exists() and trap.read_text().strip() == step:
        trap.unlink()
        os.kill(os.getpid(), 9)

push, repin = enforce.Enforcer.push_cpuset, moves.repin

async def trapped_push(self, grant):
    reached("narrowing recorded" if grant.leaving is None else "recorded")
    await push(self, grant)
    reached("narrowed" if grant.leaving is None else "widened")

def trapped_repin(*arguments):
    reached("files written")
    count = repin(*arguments)
    reached("re-pinned")
    return count

enforce.Enforcer.push_cpuset, moves.repin = trapped_push, trapped_repin
moves.MoveOptions.__new__.__defaults__ = (0.1, *moves.MoveOptions.__new__.__defaults__[1:])
"""


def prelude(trap):
    """`trap` is a file that names the step. Unprompted moves get a short grace time, too."""
    return _PRELUDE.format(trap=str(trap))
