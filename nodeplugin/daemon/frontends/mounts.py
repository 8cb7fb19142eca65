"""What both front ends read from a container's mounts."""

import contextlib
import os
from collections.abc import Sequence

from msgspec import structs

from nodeplugin import names
from nodeplugin.daemon.state.container_info import Proof
from nodeplugin.placement.eligibility import TWO_BUDGETS
from nodeplugin.store.run_dir import RunDir
from nodeplugin.text import quote


def below(directory: str, sources: Sequence[str]) -> str | None:
    """Find the last mount source under `directory`, and return the rest of its path."""
    for source in reversed(sources):
        if source.startswith(directory):
            return source.removeprefix(directory)
    return None


def completed(proof: Proof, run_dir: RunDir, sources: Sequence[str], by_cdi: bool) -> Proof:
    """Add to a proof the container's budget, and the mounts that replace its blockers.

    `by_cdi` means that a CDI device blocks the mount of its directory.
    """
    directory = run_dir.directory(proof.ticket)
    mounts = {names.TICKET_MOUNT: directory} if by_cdi else {}
    if names.BLOCKER_FILE in sources:
        mounts[names.BLOCKER_MOUNT] = folder = f"{directory}/{names.BLOCKER_FOLDER}"
        if not os.access(folder, os.F_OK):  # the gate makes it, but only for a ticket
            with contextlib.suppress(OSError):  # writing the grant fails too, and is reported
                os.makedirs(folder)
    return _with_budget(structs.replace(proof, mounts=mounts), run_dir, sources)


def _with_budget(proof: Proof, run_dir: RunDir, sources: Sequence[str]) -> Proof:
    if (budget := below(run_dir.budgets, sources)) is None:
        return proof
    if proof.budget_is_seated:
        return Proof(fault=TWO_BUDGETS)
    readable = budget.isdecimal() and len(budget) < 8
    return structs.replace(proof, budget=int(budget)) if readable else unreadable(budget)


def unreadable(allocation: str) -> Proof:
    return Proof(fault=f"cannot read its allocation {quote(allocation)}; recreate the pod")
