"""The keeper's NRI connection to the runtime. It hears of creations and updates alone."""

import contextlib
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from nodeplugin.keeper.fields import Message, encode
from nodeplugin.keeper.holding import cpuset_to_set, read_record
from nodeplugin.keeper.unplaced import daemon_is_next, is_blocked
from nodeplugin.nri import wire
from nodeplugin.text import quote

Log = Callable[[str, str], None]  # takes a level and a message

CREATE_CONTAINER, UPDATE_CONTAINER = 0x08, 0x80
UNKNOWN, UNIMPLEMENTED = 2, 12  # codes of an error
HANDSHAKE_SECONDS = 15.0
RETRY_SECONDS = 0.1
_NO_DAEMON = (
    f"{names.DAEMON_LINK}: the daemon does not answer, so this container would lack its pool; "
    "the kubelet will try again"
)


class _CallError(Exception):
    def __init__(self, code: int, message: str = "") -> None:
        self.status = encode((1, code), (2, message))


def keep(nri_socket: Path, run_dir: Path, name: str, index: str, log: Log) -> NoReturn:
    reported, made_way_for = False, 0
    while True:
        connection = _KeeperConnection(run_dir, log, made_way_for)
        try:
            made_way_for = connection.serve(nri_socket, name, index)
            continue
        except (OSError, wire.WireError) as error:
            if connection.synchronised or not reported:
                log(
                    "warning",
                    f"not connected to the runtime at {nri_socket} ({error}); trying again",
                )
            reported = True
        time.sleep(RETRY_SECONDS)


class _KeeperConnection:
    def __init__(self, run_dir: Path, log: Log, made_way_for: int) -> None:
        self._run_dir, self._log = run_dir, log
        self._made_way_for = self._ahead_of = made_way_for
        self._runtime = ""
        self.synchronised = False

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
                if self._ahead_of != self._made_way_for:
                    return self._ahead_of
                if self.synchronised:
                    link.settimeout(None)
        raise ConnectionError("it hung up")

    def _handle(self, packet: wire.Packet) -> bytes | None:
        message = Message(packet.body)
        if (packet.channel, packet.kind) == (wire.PLUGIN_CHANNEL, wire.REQUEST):
            try:
                body = encode((2, self._answer(message.text(2), message.inner(3))))
            except _CallError as refusal:
                body = encode((1, refusal.status))
            return wire.encode(wire.Packet(packet.channel, packet.stream, wire.RESPONSE, body))
        if message.inner(1).number(1):
            raise ConnectionError(f"it refused our registration: {message.inner(1).text(2)}")
        return None

    def _answer(self, method: str, request: Message) -> bytes:
        match method:
            case "Configure":
                self._runtime = request.text(2)
                return encode((2, CREATE_CONTAINER | UPDATE_CONTAINER))
            case "Synchronize":
                if not (more := request.number(3)):
                    self.synchronised = True
                    self._log("info", f"connected to {self._runtime}")
                return encode((2, more))
            case "CreateContainer":
                return self._create(request.inner(2))
            case "UpdateContainer":
                return self._update(request.inner(2).text(1), request.inner(3, 2))
            case "Shutdown":
                return b""
        raise _CallError(UNIMPLEMENTED)

    def _create(self, container: Message) -> bytes:
        if is_blocked(container):
            if not daemon_is_next(self._run_dir):
                self._log("warning", f"refused {quote(container.text(3))}: no daemon has placed it")
                raise _CallError(UNKNOWN, _NO_DAEMON)
            with contextlib.suppress(OSError):  # a daemon makes its link anew as it connects
                self._ahead_of = (self._run_dir / names.DAEMON_LINK).lstat().st_mtime_ns
        return b""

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
