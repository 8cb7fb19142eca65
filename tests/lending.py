"""Random creations on a node whose pools borrow, with faults. The cgroups' files are the judge."""

import asyncio
import contextlib
import random
from collections import Counter
from unittest import mock

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.host import threads
from nodeplugin.kubelet import pod_resources
from nodeplugin.placement.borrowing import cores_with
from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import UNALLOCATED, build_machine, cpus
from tests.standins.in_process import InProcess
from tests.standins.plugin_chain import Chain, Keeper
from tests.standins.preludes import kernel
from tests.standins.rig import temporary_rig

MACHINE, RESERVED = build_machine(cores=4, threads=2), cpus("0")
NEW_KERNEL = kernel("6.12")


def start(rig, config=UNALLOCATED, *flags):
    return rig.start(config, *flags, prelude=NEW_KERNEL)


@contextlib.contextmanager
def fresh_rig():
    with temporary_rig(MACHINE) as rig:
        rig.kubelet.allocatable = list(MACHINE.online - RESERVED)
        yield rig


def run(creations, seed):
    """Return how often each thing happened. An AssertionError is a broken promise."""
    with (
        temporary_rig(MACHINE) as rig,
        mock.patch.object(threads, "kernel_keeps_pinning", lambda: True),
        mock.patch.object(pod_resources, "list_pods", mock.AsyncMock(return_value=[])),
    ):
        node = _Node(rig, random.Random(seed))
        try:
            while node.seen["creations"] < creations:
                node.step()
        finally:
            node.kill_daemon()
        return node.seen


class _Node:
    def __init__(self, rig, chance):
        self.rig, self.runtime, self.chance, self.seen = rig, rig.runtime, chance, Counter()
        self.chain, self.daemon, self.keeper = Chain(), None, None
        self.own = {}  # each container's exclusive CPUs, by its id
        self.is_filling = True
        rig.configure(UNALLOCATED)
        self.start_daemon()
        self.start_keeper()

    def connect(self, plugin):
        self.runtime.link = plugin
        self.runtime.synchronize()
        self.chain.plugins.append(plugin)
        self.runtime.link = self.chain

    def start_daemon(self):
        self.daemon = daemon = InProcess(self.rig)
        daemon.call(daemon.parts.readiness.kubelet_answered, MACHINE.online - RESERVED)
        self.connect(daemon)
        daemon.call(daemon.parts.hooks.ready)

    def kill_daemon(self):
        if self.daemon:
            self.chain.plugins.remove(self.daemon)
            self.daemon.close()
            self.daemon = None

    def start_keeper(self):
        self.keeper = Keeper(self.rig.run_dir)
        self.connect(self.keeper)

    def kill_keeper(self):
        assert not [line for line in self.keeper.log if line[0] == "warning"]
        self.chain.plugins.remove(self.keeper)
        self.keeper = None

    def step(self):
        """Do one thing at random. The daemon or the keeper is always up."""
        both, chance = self.daemon and self.keeper, self.chance
        if chance.random() < (0.04 if both else 0.15):
            missing = self.start_keeper if self.daemon else self.start_daemon
            change = chance.choice([self.kill_daemon, self.kill_keeper]) if both else missing
            self.seen[change.__name__] += 1
            change()
        elif chance.random() < 0.1 and self.daemon:
            self.daemon.run(self.daemon.parts.hooks.hand_back.settle())
            for _ in range(chance.randrange(30)):
                self.daemon.run(asyncio.sleep(0))
        elif chance.random() < 0.1 and self.own:
            container = self.runtime.containers[chance.choice(list(self.own))]
            self.runtime.update(container, str(self.own[container.id]))
        elif chance.random() < (0.8 if self.is_filling else 0.2):
            self.create()
        elif self.own:
            self.delete(chance.choice(list(self.own)))
        self.is_filling = bool(self.free()) if self.is_filling else not self.own
        self.check()

    def free(self):
        return list(MACHINE.online - RESERVED - CpuSet.union(self.own.values()))

    def create(self):
        """Create one or two containers, and only then start them."""
        created = []
        for _ in range(self.chance.choice([1, 1, 2])):
            if free := self.free():
                own = CpuSet.of(self.chance.sample(free, min(len(free), self.chance.randint(1, 2))))
                # With no daemon, one that asks for a pool is held back.
                mixed = bool(self.daemon) and self.chance.random() < 0.5
                container = self.rig.container(self.rig.pod(quota="max"), str(own), mixed=mixed)
                self.seen["creations"] += 1
                self.seen["took a borrowed core"] += any(own & each for each in self.borrowed())
                self.own[container.id] = own
                self.create_with_faults(container, may_lose_daemon=not (created or mixed))
                created.append(container)
        for container in self.chance.sample(created, len(created)):
            self.runtime.event("StartContainer", container)
            container.state = nri.Container.RUNNING
            self.check()  # at its first instruction
            self.runtime.event("PostStartContainer", container)

    def create_with_faults(self, container, may_lose_daemon):
        fault = self.chance.random() if self.daemon else 1
        if fault < 0.1:
            self.seen["the runtime dropped the updates"] += 1
            with mock.patch.object(self.runtime, "_apply_updates"):
                self.runtime.create(container)
        elif fault < 0.15 and may_lose_daemon and self.chain.plugins == [self.daemon, self.keeper]:
            self.seen["the daemon died before its answer"] += 1
            event = nri.Event(pod=self.runtime.pods[container.pod_sandbox_id], container=container)
            self.daemon.loop.call_soon(
                self.daemon.parts.hooks.create_container, event.pod, container
            )
            self.daemon.loop.call_soon(self.daemon.loop.stop)
            self.daemon.loop.run_forever()
            self.kill_daemon()
            self.runtime.create(container)
        else:
            self.runtime.create(container)

    def delete(self, container_id):
        container = self.runtime.containers[container_id]
        self.runtime.stop(container)
        self.runtime.event("StopPodSandbox", pod=self.runtime.pods.pop(container.pod_sandbox_id))
        del self.own[container_id]

    def running(self):
        containers = self.runtime.containers.values()
        return [each for each in containers if each.state == nri.Container.RUNNING]

    def cpuset(self, container):
        return cpus((self.runtime.cgroup(container) / "cpuset.cpus").read_text())

    def borrowed(self):
        return [self.cpuset(each) - self.own[each.id] for each in self.running() if each.mounts]

    def check(self):
        held = CpuSet.union(self.own[each.id] for each in self.running())
        barred = cores_with(MACHINE.cores, held) - RESERVED
        for container in self.running():
            own, cpuset = self.own[container.id], self.cpuset(container)
            assert own <= cpuset
            assert (cpuset - own) & barred == NO_CPUS, (container.id, cpuset, held)
            assert bool(cpuset - own) == bool(container.mounts), (container.id, cpuset)
            self.seen["on the reserved CPU"] += cpuset >= RESERVED
