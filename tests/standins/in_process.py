"""The daemon's parts in this process, on a loop that turns only when a test lets it."""

import asyncio
import os
from unittest import mock

from google.protobuf.message import Message

from nodeplugin.daemon import loading
from nodeplugin.daemon.parts import Parts
from nodeplugin.daemon.settings import Settings
from nodeplugin.discovery.config_source import ConfigSource
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import cri
from nodeplugin.nri.plugin import Plugin
from nodeplugin.store.run_dir import RunDir
from nodeplugin.stubs import nri_pb2 as nri

# Only these background jobs run. The other jobs wait on sockets or on long timers, so a test calls
# their passes when it wants them.
JOBS = ("repairing containers", "restoring quotas", "moving containers")


class InProcess:
    """A daemon in this process, which takes the place of the stand-in runtime's link.

    The daemon's CRI calls go straight to the stand-in runtime.
    """

    def __init__(self, rig):
        self.rig, self.loop, self.errors = rig, asyncio.new_event_loop(), []
        self.loop.set_exception_handler(lambda _, context: self.errors.append(context))
        source = ConfigSource(rig.sysfs, rig.kubelet.root, rig.config_file)
        self._settings = Settings(
            source=source,
            run_dir=rig.run_dir,
            state_dir=rig.state_dir,
            cgroup_root=rig.runtime.cgroup_root,
            device_plugin_dir=rig.root,
            nri_socket=rig.runtime.path,
        )
        self._patch = mock.patch.object(cri, "set_cpuset", self._set_cpuset)
        self._patch.start()
        self._run_dir = RunDir(rig.run_dir)
        self.run(self._start())

    async def _start(self):
        layout = loading.load(self._settings, None).layout
        self.parts = Parts(self._settings, self._run_dir, layout)
        self.parts.take_over(layout)
        self._plugin = Plugin(self.parts.hooks, lambda updates: None)
        self._jobs = [asyncio.create_task(self.parts.jobs[name]()) for name in JOBS]
        self.rig.runtime.link = self

    def run(self, work):
        result = self.loop.run_until_complete(work)
        assert not self.errors
        assert not [job.exception() for job in self._jobs if job.done()]
        return result

    def call(self, function, *arguments):
        async def on_the_loop():
            return function(*arguments)

        return self.run(on_the_loop())

    def ask(self, method, payload, timeout):
        if self.loop.is_running():
            return self._answer(self._plugin.call(method, payload))
        return self.run(self._serve(method, payload))

    async def _serve(self, method, payload):
        try:
            reply = self._plugin.call(method, payload)
            return self._answer(reply if isinstance(reply, Message | None) else await reply)
        except OperationError as refusal:
            return nri.Answer(status=nri.Status(code=2, message=str(refusal)))

    def _answer(self, reply):
        return nri.Answer(payload=reply.SerializeToString() if reply else b"")

    async def _set_cpuset(self, socket, container_id, cpus, quota):
        await asyncio.sleep(0)
        container = self.rig.runtime.containers.get(container_id)
        if container is None or container.state == nri.Container.STOPPED:
            raise OperationError("no such container")
        self.rig.runtime.update(container, str(cpus), quota)
        await asyncio.sleep(0)

    def close(self):
        """End the daemon as `kill -9` would, wherever each task is waiting."""
        if self.loop.is_closed():
            return
        tasks = asyncio.all_tasks(self.loop)
        for task in tasks:
            task.cancel()
        if tasks:
            self.loop.run_until_complete(asyncio.wait(tasks))
        self.loop.close()
        self._patch.stop()
        os.close(self._run_dir._lock)
