"""The soak's rounds of pod changes and faults. After each, the node settles and is checked."""

import contextlib
import itertools
import random
import signal
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.names import BUDGET_RESOURCE
from testbed import ApiError, ClusterError, container, node_config, pod, wait_for
from testbed.api import pod_path
from testbed.flavours import FLAVOURS
from tests import claims, real
from tests.soak import limits, oracle
from tests.soak.faults import STATE_DIR, Faults

# The host reserves only CPU 0, so its layouts differ only in the pool's name.
HOST_LAYOUTS = [{"a": "0"}, {"b": "0"}]
GUEST_LAYOUTS = [
    {"a": "2-3", "b": "10-11"},
    {"a": "2", "b": "9-11"},
    {"c": "1,3", "b": "10", "d": "11"},
]
# A pool with no CPUs borrows them.
HOST_BORROWING = [{"default": ""}, {"numa0": ""}, HOST_LAYOUTS[0]]
GUEST_BORROWING = [{"numa0": "", "numa1": ""}, {"default": ""}, GUEST_LAYOUTS[0]]
WORKLOAD = ["/bin/threads", "poller:exclusive:tick", "chores:shared:tick"]
BUDGET = 30
SETTLE_SECONDS = 240


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    limits: Counter = field(default_factory=Counter)  # how often each documented limit was met
    violations: list = field(default_factory=list)
    footprints: list = field(default_factory=list)
    pods: int = 0


def soak(cluster, count, seed, say=print, spare_daemon=False, with_claims=False, borrow=False):
    """Run the daemon and the keeper as `setup` does, on a node that has never offered tickets.

    Pods ask with the README's one line, or `with_claims`. With `borrow`, the pools mostly borrow
    their CPUs, and other pods take those.
    """
    real.forget_tickets(cluster)
    templates = claims.claim_template("pool"), claims.claim_template("budgeted", percent=BUDGET)
    with contextlib.ExitStack() as stack:
        if claims.VERSION in cluster.kubectl("api-versions").split():
            stack.enter_context(claims.applied(cluster, *claims.classes(), *templates))
        stack.enter_context(real.tidy(cluster))
        stack.enter_context(_small_state_disk(cluster.node))
        stack.callback(cluster.node.end, "keeper", signal.SIGTERM)
        return _Soak(cluster, seed, say, with_claims, borrow).run(count, spare_daemon)


@contextlib.contextmanager
def _small_state_disk(node):
    node.sh(f"mkdir -p {STATE_DIR}; mount -t tmpfs -o size=256k tmpfs {STATE_DIR}")
    try:
        yield
    finally:
        node.run("umount", "--lazy", STATE_DIR)


class _Soak:
    def __init__(self, cluster, seed, say, with_claims, borrow):
        self.with_claims, self.has_gates = with_claims, bool(FLAVOURS[cluster.flavour].gates)
        self.cluster, self.node, self.say = cluster, cluster.node, say
        self.random, self.outcome = random.Random(seed), Outcome()
        layouts = GUEST_LAYOUTS if cluster.record.guest else HOST_LAYOUTS
        if borrow:
            layouts = GUEST_BORROWING if cluster.record.guest else HOST_BORROWING
        layouts = [{name: CpuSet.parse(cpus) for name, cpus in each.items()} for each in layouts]
        self.faults = Faults(cluster, self.random, layouts)
        self.room = {"mixed": 3 if cluster.record.guest else 1, "plain": 2}
        self.room |= {"owner": 4} if borrow and cluster.record.guest else {}
        self.live = {kind: [] for kind in self.room}
        self.seen = {}  # each pod's container id at the last check
        self.second_shim = set()  # pods that containerd's next restart will replace
        self.numbers = itertools.count()

    def run(self, count, spare_daemon):
        faults, outcome = self.faults, self.outcome
        faults.configure(faults.pools)
        faults.start_daemon()
        real.wait_ready(self.cluster)
        real.start_keeper(self.node)
        deck, every = [], faults.every(spare_daemon)
        while outcome.faults.total() < count and not outcome.violations:
            names = []
            self._change_pods()
            for _ in range(min(self.random.randint(1, 4), count - outcome.faults.total())):
                deck = deck or self.random.sample(every, len(every))
                fault = deck.pop()
                names.append(fault.__name__.removeprefix("fault_").replace("_", " "))
                # The pause lets the fault land inside a pod's start or end.
                time.sleep(self.random.uniform(0, 0.6))
                try:
                    fault()
                except ClusterError as error:
                    outcome.violations.append(f"{names[-1]}: {error}")
                    break
            outcome.faults.update(names)
            self.say(f"{outcome.faults.total():4} {', '.join(names)}")
            if not outcome.violations:
                self._settle_and_check()
        if outcome.violations:
            self._show_evidence()
        else:
            self.cluster.delete_pods()
            self.live = {kind: [] for kind in self.room}
            self._settle_and_check()
            self._check_footprint()
        return outcome

    def _show_evidence(self):
        self.say(f"--- not ready because: {real.status(self.node).get('reason')}")
        told = self.node.nodeplugin("doctor", "--kubelet-config", node_config.KUBELET, check=False)
        self.say(f"--- doctor\n{told.stdout}")
        for title, text in self.cluster.diagnostics().items():
            self.say(f"--- {title}\n{text}")
        directory = Path(tempfile.mkdtemp(prefix="nodeplugin-soak-"))
        for name in ("daemon", "kubelet", self.node.runtime.name):
            (directory / f"{name}.log").write_text(self.node.log(name))
        self.say(f"the whole logs are in {directory}")

    def _change_pods(self):
        for kind, names in self.live.items():
            if names and self.random.random() < 0.4:
                self._delete(self.random.choice(names))
            if len(names) < self.room[kind]:
                names.append(name := f"{kind}-{next(self.numbers)}")
                self.cluster.create(self._manifest(kind, name))
                self.outcome.pods += 1

    def _manifest(self, kind, name):
        limits = {BUDGET_RESOURCE: BUDGET} if self.random.random() < 0.3 else {}
        if kind == "plain":
            return pod(name, container(cpu=None, mixed=False))
        if kind == "owner":
            # The topology manager rejects a larger one if the free CPUs are on two NUMA nodes.
            return pod(name, container(mixed=False))
        if limits and self.has_gates:
            return claims.claim_pod(name, "budgeted", command=WORKLOAD)
        # Without the feature gates, a pod with a claim takes its budget from the device plugin.
        if self.with_claims:
            return claims.claim_pod(name, command=WORKLOAD, limits=limits)
        return pod(name, container(command=WORKLOAD, limits=limits))

    def _delete(self, name):
        self.live[name.partition("-")[0]].remove(name)
        self.faults.crashed.add(name)
        self.cluster.api.call("DELETE", f"{pod_path(name)}?gracePeriodSeconds=1")

    def _settle_and_check(self):
        faults, node = self.faults, self.node
        node.run("rm", "-f", f"{STATE_DIR}/ballast")
        faults.configure(faults.pools)
        found = ["it never settled"]

        def settled():
            if not real.status(node).get("ready"):
                return False
            for pool in real.status(node)["pools"]:
                if pool["cordoned"]:
                    real.control(node, "uncordon", pool=pool["name"])
            if (pods := self._running_pods()) is None:
                return False
            real.control(node, "apply", grace=0.1)
            found[:] = oracle.violations(self.cluster, pods, faults.pools)
            return not found and (pods,)

        def patiently():
            with contextlib.suppress(ClusterError, KeyError):  # a container ended as we looked
                return settled()

        try:
            [pods] = wait_for(patiently, "the node to settle", SETTLE_SECONDS, interval=0.3)
        except ClusterError:
            self.outcome.violations += found
            return
        if (way := real.status(node)["way"]["servedAs"]) != ("tickets", "dra")[self.has_gates]:
            self.outcome.violations.append(f"the node's way is {way}")
        self._check_history(pods)
        self.outcome.footprints.append(oracle.footprint(node))
        faults.daemon_was_away = faults.unguarded_kubelet_restart = False

    def _running_pods(self):
        """Return the pods once every live pod runs and every other is gone, and None until then."""
        pods = self.cluster.api.get("/api/v1/pods")["items"]
        for each in pods:
            name, status = each["metadata"]["name"], each["status"]
            if "deletionTimestamp" in each["metadata"]:
                continue
            if status["phase"] in ("Failed", "Succeeded"):
                self._account_for_failure(name, status)
            elif status["phase"] == "Pending" or not _runs(each):
                # Any change makes the kubelet try again now, and not in ten seconds.
                nudge = {"metadata": {"annotations": {"nudge": str(int(time.monotonic()) // 2)}}}
                with contextlib.suppress(ApiError):
                    self.cluster.api.call("PATCH", pod_path(name), nudge)
        ready = all(_runs(each) and "deletionTimestamp" not in each["metadata"] for each in pods)
        return pods if ready else None

    def _account_for_failure(self, name, status):
        message = f"{status.get('reason')}: {status.get('message')}"
        if limit := limits.behind_failure(self.faults, name, message, name in self.seen):
            self.outcome.limits[f"pod failed: {limit}"] += 1
        else:
            self.outcome.violations.append(f"{name} failed: {message}")
        self._delete(name)

    def _account_for_restart(self, name):
        if name in self.faults.crashed:
            return
        if name in self.second_shim:
            self.second_shim.remove(name)
            self.outcome.limits["pod restarted: containerd had given it a second shim"] += 1
        else:
            self.outcome.violations.append(f"{name} was restarted")

    def _check_history(self, pods):
        """Check for what must never happen even briefly: a restart, or a displaced pool thread."""
        for each in pods:
            name = each["metadata"]["name"]
            running = real.Running(self.cluster, name)
            if self.seen.setdefault(name, running.id) != running.id:
                self.seen[name] = running.id
                self._account_for_restart(name)
            if limits.has_second_shim(running):
                self.second_shim.add(name)
            if name in self.live["mixed"] and running.cpus_seen("chores") & running.exclusive():
                self.outcome.violations.append(f"{name}: its pool thread ran on an exclusive CPU")
                self._delete(name)

    def _check_footprint(self):
        resident, descriptors = zip(*self.outcome.footprints, strict=True)
        # The margins allow for a lazy import or a call in flight, but not for a leak in every
        # round.
        if max(resident) > min(resident) + 4096:
            self.outcome.violations.append(
                f"memory went from {min(resident)} to {max(resident)} KiB"
            )
        if max(descriptors) > min(descriptors) + 6:
            self.outcome.violations.append(f"descriptors ranged over {sorted(set(descriptors))}")


def _runs(manifest):
    states = manifest["status"].get("containerStatuses", [])
    return manifest["status"]["phase"] == "Running" and all("running" in s["state"] for s in states)
