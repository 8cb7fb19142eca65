"""A stand-in API server on loopback: one node, and the objects of its daemon."""

import json
import queue
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.admission_support import self_signed
from tests.standins.api_store import NODE as NODE
from tests.standins.api_store import ApiStore, selects

CUT = {"type": "CUT"}  # sent to the watchers, it closes their connections in mid-answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # as in Go, and so in the real API server

    def setup(self):
        super().setup()
        self.server.api.connections.append(self.connection)

    def handle_one_request(self):
        try:
            super().handle_one_request()
        except OSError:
            self.close_connection = True

    def serve(self):
        api = self.server.api
        path, _, query = self.path.partition("?")
        query = dict(parse_qsl(query))
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "null")
        api.requests.append(("TRY" if "dryRun" in query else self.command, path))
        if api.hang:
            api.closing.wait(60)
        elif status := api.refusal if self.is_known(api) else 401:
            self.reply(status, {"message": "not now\x1b"}, {"Retry-After": api.retry_after})
        elif "watch" in query:
            self.watch(api, path.rpartition("/")[2], query)
        elif "dryRun" in query:
            self.reply(200, api.as_stored(body))
        else:
            with api.lock:
                self.reply(*api.answer(self.command, path, query, body))

    def is_known(self, api):
        if api.client:
            return self.connection.getpeercert(binary_form=True) == api.client
        return self.headers["Authorization"] == f"Bearer {api.token}"

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def reply(self, status, body, headers=()):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def watch(self, api, resource, query):
        with api.lock:
            api.watchers.append(events := queue.SimpleQueue())
            api.watch_queries.append(query)
            for event in api.events[int(query["resourceVersion"]) :]:
                events.put(event)
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while event := events.get():
            if event is CUT:
                self.wfile.write(b'4\r\n{"ty\r\n')
                self.close_connection = True
                return
            if event["type"] == "BOOKMARK" and query.get("allowWatchBookmarks") != "true":
                continue
            if event["type"] == "ERROR" or (
                event["of"] == resource and selects(query, event["object"])
            ):
                line = json.dumps(event).encode() + b"\n"
                for part in (line[:9], line[9:]):  # chunks need not end where events do
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class ApiServer(ApiStore):
    def __init__(self, root):
        super().__init__()
        self.token, self.refusal, self.retry_after, self.hang = "first", None, 0, False
        self.client, self.connections, self.watch_queries = None, [], []
        self.closing = threading.Event()
        certificate, key = self_signed("localhost")
        (root / "api.pem").write_text(certificate + key)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(root / "api.pem")
        self._tls = tls
        self._server = server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.api, server.socket = self, tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        self.token_file, self.kubeconfig = root / "token", root / "kubeconfig"
        self.token_file.write_text("first\n")
        cluster = {
            "server": f"https://127.0.0.1:{server.server_port}",
            "certificate-authority-data": b64encode(certificate.encode()).decode(),
        }
        config = {
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"tokenFile": "token"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def present(self, file):
        """Show clients the certificate in `file`, which also holds its key, from now on."""
        self._tls.load_cert_chain(file)

    def take_only_new_certificate(self):
        """Accept only a new client certificate from now on, in place of a token.

        Return the certificate and its key in one text, as a kubelet keeps them.
        """
        certificate, key = self_signed(f"client-{next(self._uids)}")
        self._tls.verify_mode = ssl.CERT_OPTIONAL
        self._tls.load_verify_locations(cadata=certificate)
        self.client = ssl.PEM_cert_to_DER_cert(certificate)
        return certificate + key

    def close(self):
        self.closing.set()
        self.send_to_watchers(None)
        self._server.shutdown()
        self._server.server_close()
