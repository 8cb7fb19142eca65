"""A relay on loopback that counts the bytes which a client reads from an API server."""

import asyncio
import contextlib
import ssl
import threading

from tests.standins.webhook import issue


class Relay:
    def __init__(self, directory, connect, tls, host):
        """`connect` gives a socket to the server `host`. Clients trust `directory`/ca.crt."""
        self._connect, self._tls, self._host = connect, tls, host
        (directory / "ca.crt").write_text(issue(directory))
        self._own_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._own_tls.load_cert_chain(directory / "tls.crt", directory / "tls.key")
        self.bytes_read, self._listening = 0, threading.Event()
        self._tasks = set()  # the loop itself holds them only weakly
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(),))
        self._thread.start()
        self._listening.wait(30)

    def close(self):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=self._own_tls)
        self.url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._listening.set()
        with contextlib.closing(server):
            await self._stop.wait()

    async def _relay(self, from_client, to_client):
        self._tasks.add(asyncio.current_task())
        with contextlib.suppress(asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(
                sock=self._connect(), ssl=self._tls, server_hostname=self._host
            )
            await asyncio.gather(
                self._copy(from_client, to_server, counts=False),
                self._copy(from_server, to_client, counts=True),
            )

    async def _copy(self, reader, writer, counts):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                self.bytes_read += len(data) * counts
                writer.write(data)
                await writer.drain()
