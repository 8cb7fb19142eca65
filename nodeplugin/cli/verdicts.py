"""How `explain` shows a decision, made or foreseen."""

from typing import Any

from nodeplugin.cli.output import console, print_item, table


def print_decision(headline: str, entry: dict[str, Any], chosen: str | None) -> None:
    print_item("", f"{headline}: {entry['reason']}" if entry["reason"] else headline)
    rows = [
        (
            v["pool"],
            "chosen" if v["pool"] == chosen else "usable" if v["usable"] else "no",
            v["reason"],
        )
        for v in entry["verdicts"]
    ]
    if rows:
        console().print(table(("Pool", "Verdict", "Why"), rows))
    console().print()
