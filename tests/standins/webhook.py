"""`nodeplugin webhook` as a process on loopback, and the API server's calls to it."""

import http.client
import json
import signal
import ssl
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

from testbed import wait_for
from tests.admission_support import self_signed
from tests.standins.pages import free_port


def issue(directory):
    certificate, key = self_signed("localhost")
    (directory / "tls.crt").write_text(certificate)
    (directory / "tls.key").write_text(key)
    return certificate


def tls_flags(directory):
    return [f"--tls-cert={directory}/tls.crt", f"--tls-key={directory}/tls.key"]


class Webhook:
    def __init__(self, directory):
        self.directory = directory
        self.trusted = issue(directory)
        self.log = directory / "log"
        self.port = free_port()

    def connect(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=self.trusted)
        return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=20, context=tls)

    def call(self, method, path, body=None):
        with closing(self.connect()) as connection:
            connection.request(method, path, body)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def healthy(self):
        with suppress(ConnectionError):
            return self.call("GET", "/healthz")[0] == 200

    def logged(self, words):
        """Wait until `words` are in the log, which a separate thread writes, and return the log."""
        wait_for(lambda: words in self.log.read_text(), f"{words!r} in the log", 10, 0.02)
        return self.log.read_text()

    def post(self, path, manifest, namespace="open"):
        request = {"uid": "id-1", "namespace": namespace, "object": manifest}
        return self.call("POST", path, json.dumps({"request": request}))

    def review(self, path, manifest, namespace="open"):
        status, body = self.post(path, manifest, namespace)
        assert status == 200, body
        response = json.loads(body)["response"]
        assert response["uid"] == "id-1"
        return response


@contextmanager
def serving(directory, *flags):
    webhook = Webhook(directory)
    command = [sys.executable, "-m", "nodeplugin", "webhook", f"--address=127.0.0.1:{webhook.port}"]
    with (
        webhook.log.open("w") as log,
        subprocess.Popen([*command, *tls_flags(directory), *flags], stderr=log) as process,
    ):
        try:
            webhook.pid = process.pid
            wait_for(webhook.healthy, "the webhook", 30, 0.05)
            yield webhook
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert "Traceback" not in webhook.log.read_text()
