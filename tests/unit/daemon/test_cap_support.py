"""Budgets under containerd on cgroup v2, with OCI runtimes that can and cannot bear a cap."""

import pytest

from tests.machines import write
from tests.standins.rig import cpuset, eventually
from tests.standins.runtime import RefusedError


def install(rig, text, name="runc"):
    write(program := rig.root / "bin" / name, f"#!/bin/sh\necho '{text}'\n")
    program.chmod(0o755)
    return program


def refusal(rig, container):
    """Create the container, and return why it is refused, or "" if it is not."""
    try:
        rig.runtime.run(container)
    except RefusedError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("runc version 1.1.15+ds1\nspec: 1.2.0", "runc 1.1.15+ds1"),
        ("crun version 1.27", "crun"),
        ("NVIDIA Container Runtime version 1.17.0\n\nrunc version 1.1.12", "runc 1.1.12"),
    ],
)
def test_a_budget_is_refused_until_the_runtime_is_replaced(rig, text, named):
    rig.oci_runtimes["usual"] = install(rig, text)
    rig.start()
    budgeted = rig.container(budget=20)
    said = refusal(rig, budgeted)
    assert f"containerd with {named} can leak" in said
    assert "use runc 1.2 or later, or remove the budget" in said
    assert cpuset(rig.run(exclusive="6-7")) == "2-3,6-7"

    install(rig, "runc version 1.2.0")
    eventually(lambda: not refusal(rig, budgeted))
    assert cpuset(budgeted) == "2-5"


def test_a_default_budget_is_refused_too_and_crun_is_known_behind_a_link(rig):
    crun = install(rig, "", "crun")
    (link := crun.with_name("runc")).symlink_to(crun)
    rig.oci_runtimes["usual"] = link
    rig.start({"sharedCpus": "2-3", "defaultBudget": 20})
    assert "or remove defaultBudget and maxBudget" in refusal(rig, rig.container())


def test_only_the_pods_own_runtime_counts(rig):
    rig.oci_runtimes = {
        "usual": install(rig, "runc version 1.4.1"),
        "fast": install(rig, "", "crun"),
    }
    rig.start()
    (fast := rig.pod()).runtime_handler = "fast"
    assert "with crun" in refusal(rig, rig.container(fast, budget=20))
    assert refusal(rig, rig.container(budget=20)) == ""


def test_a_pod_that_is_at_work_with_a_budget_goes_on_restarting(rig):
    rig.oci_runtimes["usual"] = install(rig, "runc version 1.1.15")
    rig.start()
    again = rig.container(budget=20)
    again.annotations["io.kubernetes.container.restartCount"] = "1"
    assert refusal(rig, again) == ""


def test_crio_is_not_at_risk(rig):
    rig.oci_runtimes["usual"], rig.runtime.name = install(rig, "", "crun"), "cri-o"
    rig.start()
    assert refusal(rig, rig.container(budget=20)) == ""
