"""NRI's two layers of framing: ttrpc messages inside multiplexer frames. No I/O here."""

import struct
from typing import NamedTuple

RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
PLUGIN_CHANNEL = 1  # the runtime calls us
RUNTIME_CHANNEL = 2  # we call the runtime
REQUEST = 1
RESPONSE = 2

FRAME_HEADER = struct.Struct(">II")  # channel, payload length
PACKET_HEADER = struct.Struct(">IIBB")  # body length, stream, kind, flags
MAX_BODY = 4 * 1024 * 1024
MAX_FRAME_READ = MAX_BODY + PACKET_HEADER.size
MAX_FRAME_WRITTEN = 4096  # the runtime hangs up on a frame larger than its read buffer


class WireError(Exception):
    """The peer broke the framing; only a new connection can recover."""


class Packet(NamedTuple):
    channel: int
    stream: int
    kind: int
    body: bytes


def encode(packet: Packet) -> bytes:
    data = PACKET_HEADER.pack(len(packet.body), packet.stream, packet.kind, 0) + packet.body
    chunks = (data[at : at + MAX_FRAME_WRITTEN] for at in range(0, len(data), MAX_FRAME_WRITTEN))
    return b"".join(FRAME_HEADER.pack(packet.channel, len(chunk)) + chunk for chunk in chunks)


class Decoder:
    def __init__(self) -> None:
        self._pending = bytearray()
        self._channels = {PLUGIN_CHANNEL: bytearray(), RUNTIME_CHANNEL: bytearray()}

    def feed(self, data: bytes) -> list[Packet]:
        """Return the packets that `data` completes."""
        pending = self._pending
        pending += data
        packets: list[Packet] = []
        while len(pending) >= FRAME_HEADER.size:
            channel, size = FRAME_HEADER.unpack_from(pending)
            if size > MAX_FRAME_READ:
                raise WireError(f"a frame of {size} bytes; the limit is {MAX_FRAME_READ}")
            end = FRAME_HEADER.size + size
            if len(pending) < end:
                break
            if channel in self._channels:
                self._channels[channel] += pending[FRAME_HEADER.size : end]
                self._cut_packets(channel, packets)
            del pending[:end]
        return packets

    def _cut_packets(self, channel: int, packets: list[Packet]) -> None:
        buffer = self._channels[channel]
        while len(buffer) >= PACKET_HEADER.size:
            size, stream, kind, _flags = PACKET_HEADER.unpack_from(buffer)
            if size > MAX_BODY:
                raise WireError(f"a message of {size} bytes; the limit is {MAX_BODY}")
            end = PACKET_HEADER.size + size
            if len(buffer) < end:
                return
            packets.append(Packet(channel, stream, kind, bytes(buffer[PACKET_HEADER.size : end])))
            del buffer[:end]
