"""The keeper's NRI connection to the runtime. It subscribes to UpdateContainer alone."""

import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from nodeplugin.cpuset import CpuSet
from nodeplugin.keeper.fields import Message, encode
from nodeplugin.keeper.holding import cpuset_to_set, read_record
from nodeplugin.nri import wire
from nodeplugin.text import quote

Log = Callable[[str, str], None]  # takes a level and a message

UPDATE_CONTAINER = 0x80
UNIMPLEMENTED = 12
HANDSHAKE_SECONDS = 15.0
RETRY_SECONDS = 0.1


def keep(nri_socket: Path, run_dir: Path, name: str, index: str, log: Log) -> NoReturn:
    reported = False
    while True:
        connection = _KeeperConnection(run_dir, log)
        try:
            connection.serve(nri_socket, name, index)
        except (OSError, wire.WireError) as error:
            if connection.synchronised or not reported:
                log(
                    "warning",
                    f"not connected to the runtime at {nri_socket} ({error}); trying again",
                )
            reported = True
        time.sleep(RETRY_SECONDS)


class _KeeperConnection:
    def __init__(self, run_dir: Path, log: Log) -> None:
        self._run_dir, self._log = run_dir, log
        self._runtime = ""
        self.synchronised = False

    def serve(self, path: Path, name: str, index: str) -> NoReturn:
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
                if self.synchronised:
                    link.settimeout(None)
        raise ConnectionError("it hung up")

    def _handle(self, packet: wire.Packet) -> bytes | None:
        message = Message(packet.body)
        if (packet.channel, packet.kind) == (wire.PLUGIN_CHANNEL, wire.REQUEST):
            payload = self._answer(message.text(2), message.inner(3))
            body = encode((1, encode((1, UNIMPLEMENTED))) if payload is None else (2, payload))
            return wire.encode(wire.Packet(packet.channel, packet.stream, wire.RESPONSE, body))
        if message.inner(1).number(1):
            raise ConnectionError(f"it refused our registration: {message.inner(1).text(2)}")
        return None

    def _answer(self, method: str, request: Message) -> bytes | None:
        match method:
            case "Configure":
                self._runtime = request.text(2)
                return encode((2, UPDATE_CONTAINER))
            case "Synchronize":
                if not (more := request.number(3)):
                    self.synchronised = True
                    self._log("info", f"connected to {self._runtime}")
                return encode((2, more))
            case "UpdateContainer":
                return self._update(request.inner(2).text(1), request.inner(3, 2))
        return b"" if method == "Shutdown" else None

    def _update(self, container_id: str, requested: Message) -> bytes:
        """Answer an update with only the fields that are wrong in it.

        The daemon may have answered already, and NRI refuses a field that two plugins set.
        """
        try:
            if not (record := read_record(self._run_dir, container_id)):
                return b""
            cpus = cpuset_to_set(record, CpuSet.parse(requested.text(6)), self._runtime == "cri-o")
        except (OSError, ValueError) as error:
            self._log("warning", f"cannot use the record of {quote(container_id)}: {error}")
            return b""
        cpu = encode((6, str(cpus))) if cpus else b""
        if requested.inner(2).number(1) > 0:
            cpu += encode((2, encode((1, -1))))
        if not cpu:
            return b""
        self._log("info", f"{record.name}: kept shared CPUs {record.pool}, with no quota")
        linux = encode((1, encode((2, cpu))))
        return encode((1, encode((1, container_id), (2, linux), (3, True))))
