"""The baseline: a Python NRI plugin that reads each request and changes nothing.

Given a directory after the socket, it also writes a record and a container's three files there at
each creation, as the daemon must. That shows what the writes alone cost.
"""

import asyncio
import os
import sys

from nodeplugin.host.files import replace_file, write_in_place
from nodeplugin.nri import wire
from nodeplugin.nri.plugin import EVENT_MASK
from nodeplugin.stubs import nri_pb2 as nri

RECORD = b"x" * 1000
FILES = ("record", "exclusive", "pool", "shared")


class Null(asyncio.Protocol):
    def __init__(self, directory):
        self.directory = directory

    def write_files(self):
        record, exclusive, pool, shared = FILES
        replace_file(self.directory, record, RECORD)
        write_in_place(f"{self.directory}/{exclusive}", b"4\n")
        write_in_place(f"{self.directory}/{pool}", b"numa0\n")
        replace_file(self.directory, shared, b"2-3\n")

    def connection_made(self, transport):
        self.transport, self.decoder = transport, wire.Decoder()
        payload = nri.Registration(plugin_name="null", plugin_idx="99").SerializeToString()
        call = nri.Call(method="RegisterPlugin", payload=payload)
        transport.write(wire.encode(wire.Packet(2, 1, wire.REQUEST, call.SerializeToString())))

    def data_received(self, data):
        for channel, stream, _, body in self.decoder.feed(data):
            if channel == wire.PLUGIN_CHANNEL:
                call, payload = nri.Call.FromString(body), b""
                if call.method == "Configure":
                    payload = nri.ConfigureReply(events=EVENT_MASK).SerializeToString()
                elif call.method == "CreateContainer":
                    nri.Event.FromString(call.payload)
                    if self.directory:
                        self.write_files()
                elif call.method == "StopContainer" and self.directory:
                    for name in FILES:
                        os.unlink(f"{self.directory}/{name}")
                answer = nri.Answer(payload=payload).SerializeToString()
                self.transport.write(wire.encode(wire.Packet(1, stream, wire.RESPONSE, answer)))


async def main(path, directory=None):
    await asyncio.get_running_loop().create_unix_connection(lambda: Null(directory), path)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
