"""The baseline: a Python NRI plugin that reads each request and changes nothing."""

import asyncio
import sys

from nodeplugin.nri import wire
from nodeplugin.nri.plugin import EVENT_MASK
from nodeplugin.stubs import nri_pb2 as nri


class Null(asyncio.Protocol):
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
                answer = nri.Answer(payload=payload).SerializeToString()
                self.transport.write(wire.encode(wire.Packet(1, stream, wire.RESPONSE, answer)))


async def main(path):
    await asyncio.get_running_loop().create_unix_connection(Null, path)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
