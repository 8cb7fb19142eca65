"""The commands' JSON reports, from a real node."""

import json


def report(node, *argv):
    done = node.nodeplugin(*argv, "--json", check=False)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert done.returncode == (0 if result.get("ok", True) else 1)
    return result


def findings(result, severity=None):
    """Return the message of each finding in a report, by the finding's code."""
    chosen = (each for each in result["findings"] if severity in (None, each["severity"]))
    return {each["code"]: each["message"] for each in chosen}
