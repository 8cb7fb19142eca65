"""The keeper's NRI connection to the runtime."""

import socket
import time
from pathlib import Path
from typing import NoReturn

from nodeplugin.keeper.fields import Message, encode
from nodeplugin.keeper.hooks import CallError, KeeperHooks, Log
from nodeplugin.nri import wire

HANDSHAKE_SECONDS = 15.0
RETRY_SECONDS = 0.1


def keep(nri_socket: Path, run_dir: Path, name: str, index: str, log: Log) -> NoReturn:
    reported, made_way_for = False, 0
    while True:
        connection = _KeeperConnection(run_dir, log, made_way_for)
        try:
            made_way_for = connection.serve(nri_socket, name, index)
            continue
        except (OSError, wire.WireError) as error:
            if connection.hooks.synchronised or not reported:
                log(
                    "warning",
                    f"not connected to the runtime at {nri_socket} ({error}); trying again",
                )
            reported = True
        time.sleep(RETRY_SECONDS)


class _KeeperConnection:
    def __init__(self, run_dir: Path, log: Log, made_way_for: int) -> None:
        self.hooks, self._made_way_for = KeeperHooks(run_dir, log, made_way_for), made_way_for

    def serve(self, path: Path, name: str, index: str) -> int:
        """Answer the runtime until a daemon turns out to be called after us, and return its mark.

        Of two plugins with one index, the runtime calls the newer last. So connecting again puts
        us behind the daemon, where we also see a creation in which it hangs. That is tried once for
        each daemon, as other indexes may rule it out.
        """
        registration = encode((1, name), (2, index))
        call = encode((1, wire.RUNTIME_SERVICE), (2, "RegisterPlugin"), (3, registration))
        decoder = wire.Decoder()
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(HANDSHAKE_SECONDS)  # a runtime that has given us up can stay silent
            link.connect(str(path))
            link.sendall(wire.encode(wire.Packet(wire.RUNTIME_CHANNEL, 1, wire.REQUEST, call)))
            while data := link.recv(65536):
                for answer in filter(None, map(self._handle, decoder.feed(data))):
                    link.sendall(answer)
                if self.hooks.ahead_of != self._made_way_for:
                    return self.hooks.ahead_of
                if self.hooks.synchronised:
                    link.settimeout(None)
        raise ConnectionError("it hung up")

    def _handle(self, packet: wire.Packet) -> bytes | None:
        message = Message(packet.body)
        if (packet.channel, packet.kind) == (wire.PLUGIN_CHANNEL, wire.REQUEST):
            try:
                body = encode((2, self.hooks.answer(message.text(2), message.inner(3))))
            except CallError as refusal:
                body = encode((1, refusal.status))
            return wire.encode(wire.Packet(packet.channel, packet.stream, wire.RESPONSE, body))
        if message.inner(1).number(1):
            raise ConnectionError(f"it refused our registration: {message.inner(1).text(2)}")
        return None
