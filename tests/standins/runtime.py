"""A stand-in container runtime: NRI's server side, with a cgroup v2 tree in plain files."""

import contextlib
import copy
import itertools
import socket
import struct
import threading

from nodeplugin.host.cgroups import cgroup_path
from nodeplugin.nri.plugin import EVENTS
from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import cpus as parse_cpus
from tests.machines import write

# This lock is held while a container's cpuset, quota, history and cgroup files change. A test that
# reads one of them under the lock can rely on the others having changed too.
APPLYING = threading.Lock()


class RefusedError(Exception):
    pass


def variables(container):
    return dict(entry.decode(errors="replace").split("=", 1) for entry in container.env)


def set_variable(container, key, value):
    others = [entry for entry in container.env if not entry.startswith(f"{key}=".encode())]
    container.env[:] = [*others, f"{key}={value}".encode()]


class Link:
    """One plugin's connection. The framing is written afresh, so that it checks the daemon's."""

    def __init__(self, connection):
        self.socket = connection
        self.socket.settimeout(10)
        self._reader = connection.makefile("rb")
        self._streams = itertools.count(1, 2)
        self._buffers = {1: b"", 2: b""}

    def close(self):
        self._reader.close()
        self.socket.close()

    def send(self, channel, stream, kind, body):
        data = struct.pack(">IIBB", len(body), stream, kind, 0) + body
        self.socket.sendall(struct.pack(">II", channel, len(data)) + data)

    def receive(self, channel):
        while True:
            buffer = self._buffers[channel]
            if len(buffer) >= 10 and len(buffer) >= (end := 10 + int.from_bytes(buffer[:4])):
                self._buffers[channel] = buffer[end:]
                return int.from_bytes(buffer[4:8]), buffer[10:end]
            header = self._reader.read(8)
            if not header:
                raise ConnectionError("the plugin hung up")
            source, size = struct.unpack(">II", header)
            assert size <= 4096
            self._buffers[source] += self._reader.read(size)

    def ask(self, method, payload, timeout=2.0):
        """Send a request whose payload is already encoded, and return the raw answer."""
        stream = next(self._streams)
        call = nri.Call(
            service="nri.pkg.api.v1alpha1.Plugin",
            method=method,
            payload=payload,
            timeout_nano=int(timeout * 1e9),
        )
        self.send(1, stream, 1, call.SerializeToString())
        answered, body = self.receive(1)
        assert answered == stream
        return nri.Answer.FromString(body)


class Runtime:
    def __init__(self, path, cgroup_root, name="containerd"):
        self.path, self.cgroup_root, self.name = path, cgroup_root, name
        self.version = ""
        # If these are set, CRI-O's hook runs, and gives them to each container with its annotation.
        self.crio_shared_cpus = ""
        self.pods, self.containers = {}, {}
        self.history = {}  # each container's cpusets, in order
        # With `named_events`, each event has a method of its own in place of StateChange. `events`
        # is the mask of the events that the plugin wants.
        self.named_events, self.events = False, -1
        self.link = self.registration = None
        self.lock = threading.RLock()
        self._listener = None
        write(cgroup_root / "cgroup.controllers", "cpu cpuset")

    def listen(self):
        self.close()
        self.path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.path))
        self._listener.listen()
        self._listener.settimeout(30)

    def close(self):
        for each in (self.link, self._listener):
            if each:
                each.close()
        self.link = self._listener = None

    def accept(self, parts=1):
        """Take a plugin through its handshake, and return Synchronize's updates."""
        self.greet()
        return self.synchronize(parts)

    def accept_beside(self):
        """Accept a second plugin while the first stays connected.

        Return a copy of this runtime that talks to the second plugin and shares the containers.
        """
        other = copy.copy(self)
        other.link = None
        other.accept()
        return other

    def greet(self):
        connection = self._listener.accept()[0]
        with self.lock:
            if self.link:
                self.link.close()
            self.link = Link(connection)
            stream, body = self.link.receive(2)
            self.registration = nri.Registration.FromString(nri.Call.FromString(body).payload)
            # As a real runtime may, configure before answering the registration.
            request = nri.ConfigureRequest(runtime_name=self.name, runtime_version=self.version)
            reply = self.call("Configure", request)
            self.events = nri.ConfigureReply.FromString(reply).events
            self.link.send(2, stream, 2, b"")

    def synchronize(self, parts=1):
        with self.lock:
            containers, pods = list(self.containers.values()), list(self.pods.values())
            for part in range(parts):
                last = part == parts - 1
                request = nri.SynchronizeRequest(
                    containers=containers[part::parts], pods=pods if last else [], more=not last
                )
                reply = nri.Updates.FromString(self.call("Synchronize", request))
                assert reply.more != last
                assert last or not reply.update
            return self._apply_updates(reply.update)

    def call(self, method, request, timeout=2.0):
        with self.lock:
            answer = self.link.ask(method, request.SerializeToString(), timeout)
        if answer.status.code:
            raise RefusedError(answer.status.message)
        return answer.payload

    def event(self, name, container=None, pod=None):
        pod = pod or self.pods[container.pod_sandbox_id]
        number = next(number for number, known in EVENTS.items() if known == name)
        if not self.events >> number - 1 & 1:
            return
        if self.named_events or name == "StopContainer":
            self.call(name, nri.Event(pod=pod, container=container))
        else:
            self.call("StateChange", nri.StateChange(event=number, pod=pod, container=container))

    def cgroup(self, container):
        return self.cgroup_root / cgroup_path(container.linux.cgroups_path).lstrip("/")

    def create(self, container, timeout=2.0):
        event = nri.Event(pod=self.pods[container.pod_sandbox_id], container=container)
        with self.lock:
            reply = nri.CreateReply.FromString(self.call("CreateContainer", event, timeout))
            self._apply_updates(reply.update)
            for variable in reply.adjust.env:
                # NRI's mark for removal takes back only what an earlier plugin has set.
                if not variable.key.startswith("-"):
                    set_variable(container, variable.key, variable.value)
            for mount in reply.adjust.mounts:
                next(m for m in container.mounts if m.destination == mount.destination).CopyFrom(
                    mount
                )
            container.state = nri.Container.CREATED
            self.containers[container.id] = container
            self._apply(container, reply.adjust.linux.resources)
            self._run_crio_hook(event.pod, container)
        return reply

    def _run_crio_hook(self, pod, container):
        """Serve CRI-O's own feature, which comes after the plugins have answered."""
        asks = dict(pod.annotations).get(f"cpu-shared.crio.io/{container.name}") == "enable"
        if asks and self.crio_shared_cpus:
            given = container.linux.resources.cpu.cpus
            set_variable(container, "OPENSHIFT_ISOLATED_CPUS", given)
            set_variable(container, "OPENSHIFT_SHARED_CPUS", self.crio_shared_cpus)
            widened = parse_cpus(given) | parse_cpus(self.crio_shared_cpus)
            self._apply(container, nri.Resources(cpu={"cpus": str(widened)}))

    def start(self, container):
        self.event("StartContainer", container)
        container.state = nri.Container.RUNNING
        self.event("PostStartContainer", container)

    def run(self, container):
        self.create(container)
        self.start(container)
        return container

    def slip_in(self, container):
        """Run a container that no plugin has heard of."""
        container.state = nri.Container.RUNNING
        self.containers[container.id] = container
        self._apply(container, nri.Resources())

    def update(self, container, cpus="", quota=0, shares=0):
        if self.name == "cri-o" and (added := variables(container).get("OPENSHIFT_SHARED_CPUS")):
            cpus = str(parse_cpus(cpus) | parse_cpus(added.removeprefix("+")))  # Go takes a sign
        requested = nri.Resources(cpu={"cpus": cpus, "quota": {"value": quota}})
        if shares:
            requested.cpu.shares.value = shares
        pod = self.pods[container.pod_sandbox_id]
        with self.lock:
            updates = []
            with contextlib.suppress(OSError):  # a runtime goes on without a dead plugin
                event = nri.Event(pod=pod, container=container, requested=requested)
                updates = nri.Updates.FromString(self.call("UpdateContainer", event)).update
            for own in (u for u in updates if u.container_id == container.id):
                requested.MergeFrom(own.linux.resources)
            self._apply_updates([u for u in updates if u.container_id != container.id])
            self._apply(container, requested)
            if shares:
                container.linux.resources.cpu.shares.value = shares
            with contextlib.suppress(OSError):
                self.event("PostUpdateContainer", container)

    def stop(self, container):
        with self.lock:
            self.containers.pop(container.id, None)
            self.event("StopContainer", container)
            self.event("RemoveContainer", container)

    def _apply_updates(self, updates):
        for update in updates:
            assert update.ignore_failure
            if container := self.containers.get(update.container_id):
                self._apply(container, update.linux.resources)
        return list(updates)

    def _apply(self, container, resources):
        with APPLYING:
            self._set_resources(container, resources)

    def _set_resources(self, container, resources):
        cpu = container.linux.resources.cpu
        cpu.cpus = resources.cpu.cpus or cpu.cpus
        cpu.quota.value = resources.cpu.quota.value or cpu.quota.value
        history = self.history.setdefault(container.id, [])
        if history[-1:] != [cpu.cpus]:
            history.append(cpu.cpus)
        if container.linux.cgroups_path:
            quota = cpu.quota.value if cpu.quota.value > 0 else "max"
            if not (threads := self.cgroup(container) / "cgroup.threads").exists():
                write(threads, "")
            for name, text in (("cpuset.cpus", cpu.cpus), ("cpu.max", f"{quota} 100000")):
                write(self.cgroup(container) / name, text)
