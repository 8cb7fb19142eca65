"""How a command's report is made to fit into a SharedCpuNode."""

import json

from nodeplugin.apiserver.measuring import MAX_REPORT_BYTES, Cut
from nodeplugin.cli.ordered import answer, fitted


def test_a_small_report_is_passed_on_whole():
    report = {"pools": [{"name": "a", "anyKey": [1, None]}], "seconds": 2.0}
    found = fitted(report)
    assert (found.state, json.loads(found.report), found.cut) == ("done", report, ())


def test_a_large_report_loses_its_idlest_threads_and_counts_them():
    threads = [{"id": n, "name": "x" * 100, "busy": float(n == 9999)} for n in range(10_000)]
    found = fitted({"containers": [{"threads": threads}], "findings": ["kept"]})
    report = json.loads(found.report)
    kept = report["containers"][0]["threads"]
    assert MAX_REPORT_BYTES / 2 < len(found.report) <= MAX_REPORT_BYTES
    assert (kept[0]["id"], report["findings"]) == (9999, ["kept"])
    assert found.cut == (Cut("threads", 10_000 - len(kept)),)


def test_a_report_that_no_cut_makes_fit_is_a_failure():
    found = fitted({"notes": ["x" * MAX_REPORT_BYTES]})
    assert (found.state, found.report, "too large" in found.error) == ("failed", "", True)


def test_a_command_that_fails_gives_its_own_message(tmp_path):
    found = answer(["top", "--json", f"--run-dir={tmp_path}"])
    assert (found.state, found.error.startswith("no daemon listens at")) == ("failed", True)
