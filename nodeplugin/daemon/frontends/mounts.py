"""What both front ends read from a container's mounts."""

from collections.abc import Sequence

from msgspec import structs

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


def with_budget(proof: Proof, run_dir: RunDir, sources: Sequence[str]) -> Proof:
    if (budget := below(run_dir.budgets, sources)) is None:
        return proof
    if proof.budget_is_seated:
        return Proof(fault=TWO_BUDGETS)
    readable = budget.isdecimal() and len(budget) < 8
    return structs.replace(proof, budget=int(budget)) if readable else unreadable(budget)


def unreadable(allocation: str) -> Proof:
    return Proof(fault=f"cannot read its allocation {quote(allocation)}; recreate the pod")
