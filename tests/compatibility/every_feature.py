"""A node with claims, a policy, tuning and fail-closed tickets. It stores every kind of file.

Later releases may add to this scenario, but must not change what is here.
"""

import contextlib

from nodeplugin import names
from tests.claims import selector
from tests.compatibility import scenario
from tests.fleet import policy
from tests.machines import cpus, write
from tests.standins.api_server import NODE, ApiServer
from tests.standins.claims import ClaimRig
from tests.standins.kernel import ALLOW_ALL, Kernel
from tests.standins.pages import free_port, scrape
from tests.standins.preludes import in_a_fleet
from tests.standins.rig import RESOURCE, eventually

DRA_RESOURCE = "example.com/seat"
# A policy with named pools cannot have these keys, so a config file serves before the policy.
FILE_CONFIG = {"sharedCpus": "auto", "systemCores": 2, "splitBy": "numa"}
POLICY_CONFIG = ALLOW_ALL | {
    "pools": [
        {"name": "a", "cpus": "1-2", "maxContainers": 5, "namespaces": ["core", "ran"]},
        *({"name": n, "cpus": c} for n, c in {"b": 3, "c": 8, "d": 9, "own": 10, "e": 11}.items()),
    ],
    "reservedCpus": "0",
    "resources": [RESOURCE],
    "maxContainers": 20,
    "onChange": "move",
    "allowExclusivePools": True,
    "defaultBudget": 10,
    "maxBudget": 60,
}
_TUNING = {"pin": "pmd-*", "interrupts": "avoid", "wake_latency": "10us", "governor": "performance"}


class Node:
    """The rig, with the stand-ins that the optional features need."""

    def __init__(self, rig, api, kernel, irqbalance):
        self.rig, self.api, self.kernel, self.irqbalance = rig, api, kernel, irqbalance
        self.dra, self.port = ClaimRig(rig, api), free_port()
        self.untuned = kernel.snapshot()

    def start(self, *flags):
        self.dra.start(
            None,
            *(f"--dra-resource={DRA_RESOURCE}", "--fail-closed", *self.kernel.flags),
            *(f"--metrics-address=127.0.0.1:{self.port}", *flags),
            prelude=in_a_fleet(grace=0),
        )

    def set_policy(self, **changes):
        made = policy("all", POLICY_CONFIG | changes, {"zone": "x"}, priority=5, maxUnavailable=3)
        made["spec"]["nodeSelector"]["matchExpressions"] = [
            {"key": "zone", "operator": "NotIn", "values": ["y"]}
        ]
        self.api.put("sharedcpupolicies", made)

    def reported(self):
        """Return the status of the node's SharedCpuNode."""
        return self.api.objects["sharedcpunodes"].get(NODE, {}).get("status", {})

    def throttle(self, container, own, pod):
        """Set the kernel's counts of throttled periods."""
        cgroup = self.rig.runtime.cgroup(container)
        for directory, periods in ((cgroup, own), (cgroup.parent, pod)):
            write(directory / "cpu.stat", f"nr_periods 99\nnr_throttled {periods}")

    def refuse_updates(self):
        """Make the runtime fail every change of the container `disowned`."""

        def refuse(container_id, _):
            if container_id == "disowned":
                raise RuntimeError("not now")

        self.rig.before_cri_update = refuse

    def run_with_claim(self, name, exclusive, claim, **pod):
        made = scenario.container(self.rig, name, exclusive, None, mixed=False, **pod)
        return self._run(made, f"{names.CDI_KIND}=uid-{claim}")

    def run_with_ticket(self, name, exclusive, ticket, **options):
        plugin = self.rig.kubelet.plugins[RESOURCE]
        assert plugin.gate(str(ticket)) is None
        made = scenario.container(self.rig, name, exclusive, ticket, **options)
        made.mounts.add(destination=names.BLOCKER_MOUNT, source=names.BLOCKER_FILE)
        return self._run(made)

    def _run(self, container, cdi_id=None):
        eventually((self.rig.run_dir / "wait-for-nodeplugin").exists)
        scenario.create(self.rig, self.rig.inject(container, cdi_id) if cdi_id else container)
        self.rig.runtime.start(container)
        return container


@contextlib.contextmanager
def fresh_node():
    with scenario.fresh_rig() as rig, contextlib.closing(ApiServer(rig.root)) as api:
        api.install_fleet()
        api.consumable, api.class_resource = True, DRA_RESOURCE
        api.objects["nodes"][NODE]["metadata"]["labels"] = {"zone": "x"}
        kernel = Kernel(rig.root / "proc", rig.sysfs)
        kernel.add_irq(30, "0-15")
        kernel.add_irq(31, "4", name="eth1")
        with kernel.irqbalance(banned=cpus("15")) as irqbalance:
            try:
                yield Node(rig, api, kernel, irqbalance)
            except BaseException:
                print(rig.log())
                raise
            finally:
                if rig.daemon:
                    rig.kill()  # the daemon goes first, as the API server waits for its clients


def populate(node):
    """Give the node a policy, and containers that use every feature.

    Exclusive CPUs 14 and 15 stay free, and the claim `unused` has no container.
    """
    rig, dra = node.rig, node.dra
    rig.configure(FILE_CONFIG)
    node.start("--fleet")
    rig.wait_remembered("numa1")
    rig.kill()
    rig.kubelet.stop()
    node.set_policy(maxContainers=30)
    node.set_policy()  # the policy's generation is now 2, which no default could give
    node.start("--policy")
    rig.wait_remembered('"own"')
    eventually(lambda: node.reported().get("config", {}).get("name") == "all")
    eventually(lambda: rig.status()["draResource"] and rig.status()["draBudgets"])
    eventually(lambda: not any(knob["missing"] for knob in rig.status()["knobs"]))

    quiet = node.run_with_ticket("quiet", "4", 0, budget=30, pool="a", sticky_key="du", **_TUNING)
    node.run_with_ticket("loner", "13", 1, pool="own", exclusive_pool="true", fallback_after="30s")
    dra.prepared("cell", "b", percent="25", shared=True, selectors=[selector("b")])
    every_wish = {
        "preferred_topology": "l3",
        "required_topology": "socket",
        "coschedule": "isolate",
        "guard": "1h",
        "typo": "x",
        "wake_latency": "0us",
    }
    node.run_with_claim("seated", "5", "cell", **every_wish)
    dra.prepared("by-name", "d", percent="15", deviceClassName=names.RESOURCE_CLASS)
    node.run_with_claim("mover", "12", "by-name", group="cu", pool="d,c", near="pci:81:00.0")
    dra.prepared("unused", "a", percent="35", selectors=[selector("a")])

    node.refuse_updates()
    disowned = node.run_with_ticket("disowned", "6-7", 2, pool="a")
    rig.list_pod(rig.runtime.pods[disowned.pod_sandbox_id], disowned, [])
    rig.runtime.update(disowned, "6-7,14-15")  # what a kubelet does with its default cpuset
    eventually(lambda: {"without_pool", "repair_pending"} <= rig.problems().keys())

    node.throttle(quiet, own=3, pod=7)
    eventually(lambda: scrape(node.port)["pool_throttled_periods_total a"] == 10)
    node.api.change("sharedcpunodes", NODE, spec={"cordon": ["e"], "drain": []})
    eventually((rig.state_dir / "api-cordons.json").exists)
    eventually(lambda: node.irqbalance.ban == cpus("4,15"))
    eventually(lambda: node.kernel.latency(5).read_text() == "n/a")
    rig.configure("{}")  # only configs.json now knows what the file said
