"""Placement as the daemon drives it, for tests that have no daemon."""

from nodeplugin.placement.moves import plan_in_units


def plan_moves(layout, cordoned, ledger, grants, leave):
    """Plan every move on a copy of the ledger. The grants must get off the pool `leave`."""
    trial, steps = ledger.copy(), []
    for unit in plan_in_units(lambda: (layout, cordoned), trial, grants, leave):
        steps += unit
        for step in unit:
            trial.put(step.after or step.before)
    return steps
