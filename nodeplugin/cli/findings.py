"""How `doctor` and `verify` show what they found."""

from collections.abc import Sequence

from nodeplugin.cli.output import console, print_command, print_item
from nodeplugin.finding import Finding
from nodeplugin.text import plural


def print_findings(findings: Sequence[Finding], error: str) -> None:
    """Print each finding with its fix. `error` is the command's word for the graver severity."""
    for finding in findings:
        word, style = (error, "red") if finding.severity == "error" else ("warning", "yellow")
        print_item(f"{word.upper()} {finding.code}", "", f"bold {style}")
        print_item("  ", finding.message)
        print_item("  Fix: ", finding.fix)
        if finding.command:
            print_command(finding.command, indent=7)
        console().print()


def tally(findings: Sequence[Finding], error: str) -> str:
    errors = sum(finding.severity == "error" for finding in findings)
    return f"{plural(errors, error)}, {plural(len(findings) - errors, 'warning')}"


def has_errors(findings: Sequence[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
