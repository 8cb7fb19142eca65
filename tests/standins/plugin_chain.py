"""The daemon and the keeper in this process, called in turn as NRI calls its plugins."""

from nodeplugin.keeper.fields import Message, encode
from nodeplugin.keeper.hooks import CallError, KeeperHooks
from nodeplugin.stubs import nri_pb2 as nri

_HEARD_BY_KEEPER = ("Synchronize", "CreateContainer", "UpdateContainer", "StopContainer")


class Keeper:
    def __init__(self, run_dir, runtime="containerd"):
        self.log = []
        self._hooks = KeeperHooks(run_dir, lambda *line: self.log.append(line), 0)
        self._hooks.answer("Configure", Message(encode((2, runtime))))

    def ask(self, method, payload, timeout):
        is_pods_stop = method == "StateChange" and nri.StateChange.FromString(payload).event == 2
        if method not in _HEARD_BY_KEEPER and not is_pods_stop:
            return nri.Answer()
        try:
            return nri.Answer(payload=self._hooks.answer(method, Message(payload)))
        except CallError as refusal:
            return nri.Answer(status=nri.Status.FromString(refusal.status))


class Chain:
    """Takes the place of the stand-in runtime's link.

    Each plugin sees the request as the one before has left it. Of two cpusets for one container the
    first counts, as both updates allow a failure.
    """

    def __init__(self):
        self.plugins = []

    def close(self):
        self.plugins = []

    def ask(self, method, payload, timeout):
        kind = {"CreateContainer": nri.CreateReply, "UpdateContainer": nri.Updates}.get(method)
        merged, updates = kind() if kind else None, {}
        for plugin in list(self.plugins):
            answer = plugin.ask(method, payload, timeout)
            if answer.status.code:
                return answer
            if merged is not None:
                reply, event = kind.FromString(answer.payload), nri.Event.FromString(payload)
                for update in reply.update:
                    first = updates.setdefault(update.container_id, update) is update
                    if first and update.container_id == event.container.id:
                        event.requested.MergeFrom(update.linux.resources)
                if kind is nri.CreateReply and reply.HasField("adjust"):
                    merged.adjust.MergeFrom(reply.adjust)
                    event.container.linux.resources.MergeFrom(reply.adjust.linux.resources)
                payload = event.SerializeToString()
        if merged is None:
            return nri.Answer()
        merged.update.extend(updates.values())
        return nri.Answer(payload=merged.SerializeToString())
