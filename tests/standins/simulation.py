"""Several daemons in this process, on a clock that jumps to the next timer.

Each has an event loop of its own, so that it can be paused, and speaks HTTP to the stand-in API
server's objects through memory. An hour passes in seconds, and a run is the same each time.
"""

import asyncio
import contextlib
import json
import math
import os
import random
import selectors
import time
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl

from nodeplugin.apiserver import credentials
from nodeplugin.daemon import loading
from nodeplugin.daemon.background import Workers
from nodeplugin.daemon.parts import Parts
from nodeplugin.daemon.settings import Settings
from nodeplugin.discovery.config_source import ConfigSource
from nodeplugin.errors import OperationError
from nodeplugin.host import threads
from nodeplugin.kubelet import cri
from nodeplugin.nri.plugin import Plugin
from nodeplugin.store.run_dir import RunDir
from nodeplugin.store.state_dir import StateDir
from tests.machines import cpus
from tests.standins.api_store import ApiStore, selects
from tests.standins.in_process import InProcess
from tests.standins.rig import temporary_rig

EPOCH = 1_900_000_000
JOBS = (
    *("moving containers", "saving state", "following policies", "taking turns"),
    *("following its SharedCpuNode", "writing its SharedCpuNode", "renewing the heartbeat"),
    *("cordoning as ordered", "moving as ordered", "writing Events"),
)


class _Loop(asyncio.SelectorEventLoop):
    """A loop that stops where another would sleep, and notes when it wants to go on."""

    def __init__(self):
        self.wakes_at = 0.0
        super().__init__(selector := selectors.SelectSelector())
        selector.select = self._select

    def _select(self, timeout):
        if timeout != 0:
            self.wakes_at = self.time() + (timeout or math.inf)
            self.stop()
        return []

    def call_soon(self, *arguments, **named):
        self.wakes_at = 0.0
        return super().call_soon(*arguments, **named)


class _Wire:
    """A connection to the API server. It is its own stream writer and transport."""

    def __init__(self, api, node):
        self._api, self._node, self.transport = api, node, self
        self.reader, self.is_silent, self._timer = asyncio.StreamReader(), False, None
        node.wires.append(self)

    def get_extra_info(self, _):
        return None

    def abort(self):
        self._end_watch()
        with contextlib.suppress(ValueError):
            self._node.wires.remove(self)

    def write(self, data):
        head, _, body = data.partition(b"\r\n\r\n")
        method, target, _ = head.decode().split(" ", 2)
        path, _, query = target.partition("?")
        query, (fate, words) = dict(parse_qsl(query)), self._node.writes
        fate = fate if method != "GET" and words in path else "taken"
        if self.is_silent or fate == "lost":
            return
        if "watch" in query:
            self._watch(path.rpartition("/")[2], query)
            return
        status, answer = 403, {"message": "forbidden"}
        if fate != "refused":
            status, answer = self._api.answer(method, path, query, json.loads(body or "null"))
        if fate != "unanswered":
            text = json.dumps(answer).encode()
            self._send(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(text), text))

    def _watch(self, resource, query):
        self._resource, self._query, self._after = resource, query, int(query["resourceVersion"])
        self._send(b"HTTP/1.1 200 -\r\nTransfer-Encoding: chunked\r\n\r\n")
        for number, event in enumerate(self._api.events[self._after :], self._after + 1):
            self.put(event, number)
        self._api.watchers.append(self)
        self._timer = asyncio.get_running_loop().call_later(
            int(query["timeoutSeconds"]), lambda: (self._end_watch(), self._send(b"0\r\n\r\n"))
        )

    def put(self, event, version=None):
        """Pass an event on, unless the watch has had its version, as it can before a restore."""
        if (version := version or len(self._api.events)) > self._after:
            self._after = version
            if event["of"] == self._resource and selects(self._query, event["object"]):
                line = json.dumps(event).encode() + b"\n"
                self._send(b"%x\r\n%s\r\n" % (len(line), line))

    def _end_watch(self):
        if self._timer:
            self._timer = self._timer.cancel()
            self._api.watchers.remove(self)

    def _send(self, data):
        if not self.is_silent:
            self.reader.feed_data(data)


class _Daemon(InProcess):
    def __init__(self, node):
        self.rig = rig = node.rig
        self.loop, self.errors, self._patch = _Loop(), [], mock.Mock()
        self.loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self._settings = Settings(
            source=ConfigSource(rig.sysfs, rig.kubelet.root, policy=rig.state_dir / "policy.json"),
            run_dir=rig.run_dir,
            state_dir=rig.state_dir,
            cgroup_root=rig.runtime.cgroup_root,
            device_plugin_dir=rig.root,
            nri_socket=rig.runtime.path,
            cri_socket=Path(node.name),
            fleet=True,
            kubeconfig=Path(node.name),
            node_name=node.name,
        )
        self._run_dir = RunDir(rig.run_dir)
        self.run(self._start())
        if node.runtime_is_up:
            self.connect()

    async def _start(self):
        good = StateDir(self.rig.state_dir).load_configs(holds_lock=False)
        layout = loading.load(self._settings, next(iter(good.values()), None)).layout
        self.parts = Parts(self._settings, self._run_dir, layout)
        self._run_dir.try_lock()
        self.parts.take_over(layout)
        self.parts.readiness.kubelet_answered(cpus("4-7,12-15"))
        self.parts.readiness.tickets_offered()
        self._plugin = Plugin(self.parts.hooks, lambda updates: None)
        jobs = self.parts.early_jobs | self.parts.jobs
        self._jobs = [asyncio.create_task(jobs[name]()) for name in JOBS]
        self.rig.runtime.link = self

    def connect(self):
        self.rig.runtime.synchronize()
        self.call(self.parts.hooks.ready)

    def turn(self):
        self.loop.run_forever()
        assert not self.errors
        assert not [job.exception() for job in self._jobs if job.done()]

    def close(self):
        for task in asyncio.all_tasks(self.loop):
            task.cancel()
        self.loop.run_forever()
        self.loop.close()
        os.close(self._run_dir._lock)
        self.rig.runtime.link = None


class Node:
    def __init__(self, name, rig):
        self.name, self.rig, self.daemon, self.wires = name, rig, None, []
        self.runtime_is_up, self.is_paused, self.moves_fail, self.clock_ahead = (
            True,
            False,
            False,
            0,
        )
        # What becomes of its writes whose paths have these words: taken, refused, lost, unanswered.
        self.writes = "taken", ""

    @property
    def runs(self):
        return bool(self.daemon) and not self.is_paused

    def start(self):
        self.kill()
        self.daemon = _Daemon(self)

    def kill(self):
        if self.daemon:
            self.daemon.close()
        self.daemon, self.is_paused = None, False

    def set_runtime(self, is_up):
        was_up, self.runtime_is_up = self.runtime_is_up, is_up
        if self.daemon and is_up and not was_up:
            self.daemon.connect()
        elif self.daemon and was_up and not is_up:
            self.daemon.call(self.daemon.parts.hooks.disconnected, "the runtime has gone")

    def silence(self):
        """Stop passing on the connections that are open now, as a stuck proxy does."""
        for wire in self.wires:
            wire.is_silent = True


class Simulation:
    def __init__(self, names):
        self.now, self._running, self._cleanup = 0.0, None, contextlib.ExitStack()
        self.before_cri_update = lambda node, cpus: None
        self.api = ApiStore().install_fleet()
        self.api.clock = lambda: EPOCH + self.now
        self.api.objects["nodes"].clear()
        self.nodes = {}
        for name in names:
            self.api.put("nodes", {"metadata": {"name": name}})
            self.nodes[name] = Node(name, self._cleanup.enter_context(temporary_rig()))
        for owner, name, standin in (
            (time, "monotonic", lambda: self.now),
            (time, "time", self._wall_clock),
            (random, "uniform", random.Random(0).uniform),
            (Workers, "run", _at_once),
            (threads, "kernel_keeps_pinning", lambda: True),
            (cri, "set_cpuset", self._set_cpuset),
            (
                credentials,
                "read_access",
                lambda file: credentials.Access(f"https://{file}", (None,)),
            ),
            (asyncio, "open_connection", self._open_connection),
        ):
            self._cleanup.enter_context(mock.patch.object(owner, name, standin))

    def close(self):
        with self._cleanup:
            for node in self.nodes.values():
                node.kill()

    def wait(self, seconds):
        until = self.now + seconds
        nodes = [node for node in self.nodes.values() if node.runs]
        while nodes:
            node = min(nodes, key=lambda each: each.daemon.loop.wakes_at)
            if node.daemon.loop.wakes_at > until:
                break
            # As on a real clock, a timer goes off a little late.
            self.now, self._running = max(self.now, node.daemon.loop.wakes_at + 1e-6), node
            node.daemon.turn()
        self.now, self._running = max(self.now, until), None

    def _wall_clock(self):
        return EPOCH + self.now + (self._running.clock_ahead if self._running else 0)

    async def _open_connection(self, host, _port, **_):
        wire = _Wire(self.api, self.nodes[host])
        return wire.reader, wire

    async def _set_cpuset(self, socket, container_id, cpus, quota):
        node = self.nodes[socket.name]
        if node.moves_fail or not node.runtime_is_up:
            raise OperationError("the runtime says no")
        self.before_cri_update(node, cpus)
        await node.daemon._set_cpuset(socket, container_id, cpus, quota)


async def _at_once(_workers, work):
    await asyncio.sleep(0)
    return work()
