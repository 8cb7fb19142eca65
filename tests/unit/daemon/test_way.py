"""How a node chooses between tickets and DRA, against stand-ins."""

import shutil
import time

import pytest

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.frontends.dra.support import against_gate
from tests.machines import TWO_POOLS, write
from tests.standins.preludes import QUICK_INSTALL, QUICK_RESOURCE_HANDOVER, failing_registration
from tests.standins.rig import RESOURCE, cpuset, eventually_equal

BY_NAME = f"--dra-resource={RESOURCE}"
QUICK = {"prelude": QUICK_RESOURCE_HANDOVER + QUICK_INSTALL, "tickets": False}
SEVERAL_LOOKS_SECONDS = 1.5


@pytest.fixture
def node(dra):
    """A node of Kubernetes 1.36 with the class in place, whose daemon is given no DRA flag."""
    dra.flags = tuple(flag for flag in dra.flags if flag != "--dra")
    dra.api.version, dra.api.class_resource = "v1.36.2-eks-1", RESOURCE
    return dra


def served(node):
    """Tell if the kubelet has the name as tickets, and if the scheduler has it by DRA."""
    attributes = [each["attributes"] for each in node.api.devices().values()]
    return node.rig.kubelet.hears(RESOURCE), any("resource" in each for each in attributes)


def expect(node, way, words=""):
    def seen():
        told = node.rig.status()["way"]
        why = told["whyNotDra"] or ""
        return told["servedAs"], words if words in why else why, served(node)

    eventually_equal(seen, (way, words, (way == "tickets", way == "dra")))


def expect_to_stay(node, way, words=""):
    expect(node, way, words)
    before = node.rig.log().count(f"serving {RESOURCE}")
    time.sleep(SEVERAL_LOOKS_SECONDS)
    expect(node, way, words)
    assert node.rig.log().count(f"serving {RESOURCE}") == before


def test_a_fresh_node_waits_for_the_api_and_the_class_and_never_offers_tickets(rig, node, cli):
    node.api.refusal, node.api.class_status = 503, 404
    rig.start(TWO_POOLS, *node.flags, prelude=QUICK_RESOURCE_HANDOVER, tickets=False)
    expect(node, "neither", "503")
    node.api.refusal = None
    expect_to_stay(node, "neither", "claims are not served yet")  # the kubelet takes its time
    node.meet()
    expect(node, "neither", "there is no DeviceClass")
    node.api.class_status = 200
    expect(node, "dra")
    eventually_equal(rig.problems, {})
    assert RESOURCE not in rig.kubelet.plugins
    assert f"{RESOURCE} is served through DRA" in cli("status", f"--run-dir={rig.run_dir}")[1]


@pytest.mark.parametrize(
    ("api", "words"),
    [
        ({"version": "v1.32.3"}, "1.34 or later"),
        ({"version": "v1.35.0"}, "the kubelet lacks the feature gate"),
        ({"class_resource": None}, "the API server's feature gate"),
        ({"class_status": 404}, "classes.yaml"),
        ({"class_status": 403}, "may not read"),
        ({"version": "v1.34.3", "capacity": {RESOURCE: "0"}}, "only with a kubectl patch"),
    ],
)
def test_without_proof_it_offers_tickets_and_says_what_would_be_safer(rig, node, api, words):
    if "capacity" in api:
        write(rig.kubelet.root / "config.yaml", "featureGates: {DRAExtendedResource: true}")
    vars(node.api).update(api)
    rig.start(TWO_POOLS, *node.flags, **QUICK)
    if node.api.version != "v1.32.3":
        node.meet()
    expect_to_stay(node, "tickets", words)
    assert (rig.problems(), rig.status()["dra"]) == ({}, node.api.version != "v1.32.3")


def test_with_cdi_off_it_offers_tickets_and_that_is_no_problem(rig, node):
    rig.cdi_is_on = False
    node.start(TWO_POOLS, **QUICK)
    expect(node, "tickets", "CDI off")
    assert (rig.problems(), node.api.slices) == ({}, {})


def test_a_node_changes_over_by_itself_once_no_pod_holds_a_ticket(rig, node):
    rig.kubelet.remember(RESOURCE)
    node.api.capacity, node.api.class_status = {RESOURCE: "256"}, 403
    node.start(TWO_POOLS, **QUICK)
    holder = rig.run(pod := rig.pod())
    rig.list_pod(pod, holder, CpuSet.parse("4-5"))
    node.api.class_status = 200
    expect_to_stay(node, "tickets", "pods hold its tickets")
    rig.runtime.stop(holder)  # the pod lives on, and its container will restart
    expect_to_stay(node, "tickets", "pods hold its tickets")
    rig.kubelet.pods.Clear()
    expect(node, "neither", "five minutes")
    rig.list_pod(pod, holder, CpuSet.parse("4-5"))  # admitted at the last moment
    expect(node, "tickets", "pods hold its tickets")
    rig.kubelet.pods.Clear()
    expect(node, "neither", "five minutes")
    rig.kubelet.remember()
    expect(node, "dra")
    eventually_equal(rig.problems, {})


def test_a_name_that_leaves_tickets_while_their_job_fails_is_not_awaited(rig, node, tmp_path):
    (trigger := tmp_path / "fail").touch()
    node.api.class_status = 403
    prelude = QUICK["prelude"] + failing_registration(trigger, RESOURCE)
    rig.launch(TWO_POOLS, *node.flags, prelude=prelude)
    node.meet()
    eventually_equal(lambda: RESOURCE in [each["name"] for each in rig.status()["resources"]], True)
    node.api.class_status = 200
    expect(node, "dra")
    trigger.unlink()
    rig.wait_ready(tickets=False)


def reboot_with_the_api_away(rig, node, **options):
    rig.kill()
    shutil.rmtree(rig.run_dir)
    node.api.refusal = 503
    rig.spawn(*node.flags, **options)
    rig.runtime.accept()


def test_after_a_reboot_tickets_do_not_wait_for_the_api(rig, node):
    node.api.class_status = 404
    node.start(TWO_POOLS, **QUICK)
    rig.kubelet.remember(RESOURCE)
    reboot_with_the_api_away(rig, node)
    rig.wait_ready()
    expect(node, "tickets", "503")


def test_no_outage_or_refusal_takes_a_node_off_dra(rig, node):
    node.start(TWO_POOLS, **QUICK)
    expect(node, "dra")
    reboot_with_the_api_away(rig, node, prelude=QUICK["prelude"])
    rig.wait_ready(tickets=False)
    expect_to_stay(node, "dra")
    node.api.refusal, node.api.class_status = None, 403
    node.meet()
    expect_to_stay(node, "dra")


@pytest.mark.parametrize("how", ["the class goes", "--no-dra-resource"])
def test_tickets_come_back_only_once_no_claim_holds_their_name(rig, node, how):
    node.start(TWO_POOLS, **QUICK)
    expect(node, "dra")
    app = node.run(node.prepared("du", "numa1", deviceClassName=names.RESOURCE_CLASS))
    assert cpuset(app) == "2-4"  # the claim floats, so it gets the pool near its CPUs
    if how.startswith("--"):
        node.restart(how, **QUICK)
    else:
        node.api.class_status = 404
    rig.wait_problem("held_by_claims", "drain the node")
    eventually_equal(lambda: served(node), (False, False))
    rig.runtime.stop(app)
    node.driver.unprepare("du")
    expect(node, "tickets")
    eventually_equal(rig.problems, {})


def test_a_named_resource_leaves_tickets_on_1_34_too_and_each_delay_is_a_problem(rig, node):
    rig.kubelet.remember(RESOURCE)
    node.api.version, node.api.capacity, node.api.class_status = "v1.34.3", {RESOURCE: "0"}, 403
    node.start(TWO_POOLS, BY_NAME, **QUICK)
    expect_to_stay(node, "tickets", "may not read")
    rig.wait_problem("dra_resource", "may not read")
    node.api.class_status = 200
    expect(node, "neither", "five minutes")
    rig.kubelet.remember()
    rig.wait_problem("dra_resource", "kubectl patch node node-1")
    node.api.capacity = {}
    expect(node, "dra")
    eventually_equal(rig.problems, {})


def test_a_named_resource_that_is_off_tickets_needs_no_right_to_read_the_class(rig, node):
    node.api.class_status = 403  # as with a kubelet's credentials, and the classes of 0.2.0
    node.start(TWO_POOLS, BY_NAME, **QUICK)
    expect(node, "dra")


@pytest.mark.parametrize(
    ("stated", "version", "is_on"),
    [
        ({"DRAExtendedResource": True}, (1, 33, 9), False),
        ({"DRAExtendedResource": True}, (1, 34, 0), True),
        ({"AllAlpha": True}, (1, 35, 0), True),
        ({"AllBeta": True}, (1, 35, 0), False),
        ({}, (1, 36, 0), True),
        ({"DRAExtendedResource": False}, (1, 36, 0), False),
        ({"AllBeta": False}, (1, 36, 0), False),
        ({"AllBeta": False, "DRAExtendedResource": True}, (1, 36, 0), True),
        ({"AllBeta": False}, (1, 37, 0), True),
    ],
)
def test_the_kubelets_gate_is_read_as_the_kubelet_reads_it(stated, version, is_on):
    assert (against_gate(stated, version) is None) == is_on


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((BY_NAME,), "needs --dra"),
        (("--dra", "--dra-resource=shared-cpus"), "such as openshift.io/shared-cpus"),
        (("--dra", f"--dra-resource={names.BUDGET_RESOURCE}"), "a ticket's name"),
        (("--dra", f"--dra-resource={'a' * 60}.io/cpus"), "up to 64"),
    ],
)
def test_a_bad_name_is_refused_with_the_fix(cli, flags, words):
    code, _, err = cli("run", "--shared-cpus=0", *flags)
    assert (code, words in err) == (2, True)
