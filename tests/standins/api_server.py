"""A stand-in API server on loopback: one node, and the objects of its daemon."""

import itertools
import json
import queue
import re
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.admission_support import self_signed

NODE = "node-1"
CUT = {"type": "CUT"}  # sent to the watchers, it closes their connections in mid-answer
_PATH = r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+)?/([^/]+)(?:/([^/]+)(?:/status)?)?"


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
                event["of"] == resource and _selects(query, event["object"])
            ):
                line = json.dumps(event).encode() + b"\n"
                for part in (line[:9], line[9:]):  # chunks need not end where events do
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def _selects(query, found):
    """Tell whether a query selects an object. A selector can only ask that a label be present."""
    return query.get("labelSelector") in (None, *found["metadata"].get("labels", ()))


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old or {}
    both = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in both.items() if value is not None}


class ApiServer:
    def __init__(self, root):
        self.claims, self.requests, self.events, self.watchers = {}, [], [], []
        self.objects = {
            resource: {} for resource in ("resourceslices", "nodes", "leases", "events")
        }
        self.slices = self.objects["resourceslices"]
        self.objects["nodes"][NODE] = {"metadata": {"name": NODE, "uid": "node-uid"}}
        self.token, self.refusal, self.retry_after, self.hang = "first", None, 0, False
        self.version, self.class_status = "v1.34.3", 200
        self.client, self.connections, self.watch_queries = None, [], []
        self.consumable, self.capacity, self.class_resource = False, {}, None
        self.lock, self.closing, self._uids = (
            threading.RLock(),
            threading.Event(),
            itertools.count(),
        )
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

    def send_to_watchers(self, event):
        """Send an event to every watch. An event of None ends the watches."""
        for watcher in self.watchers:
            watcher.put(event)

    def install_fleet(self):
        self.objects |= {"sharedcpupolicies": {}, "sharedcpunodes": {}}
        return self

    def answer(self, method, path, query, body):
        resource, name = re.fullmatch(_PATH, path).groups()
        if (method, resource, name) == ("GET", "nodes", NODE):
            status = {"capacity": self.capacity, "nodeInfo": {"kubeletVersion": self.version}}
            return 200, self.objects["nodes"][NODE] | {"status": status}
        if resource == "deviceclasses":
            return self.class_status, {"spec": {"extendedResourceName": self.class_resource or ""}}
        if resource == "resourceclaims":
            return (
                (200, self.claims[name]) if name in self.claims else (404, {"message": "no claim"})
            )
        if resource not in self.objects:
            return 404, {}
        if method == "GET":
            items = [each for each in self.objects[resource].values() if _selects(query, each)]
            return 200, {"metadata": {"resourceVersion": str(len(self.events))}, "items": items}
        old = self.objects[resource].get(name := name or body["metadata"]["name"])
        if not old and method != "POST":
            return 404, {}
        if method == "DELETE":
            return 200, self.delete(name, resource)
        if method == "PATCH":  # a JSON patch only ever sets the status
            changed = (
                old | {"status": body[0]["value"]} if isinstance(body, list) else _merged(old, body)
            )
            return 200, self.put(resource, changed)
        if old and old["metadata"]["resourceVersion"] != body["metadata"].get("resourceVersion"):
            return 409, {}
        return 200, self.put(
            resource, self.as_stored(body) if resource == "resourceslices" else body
        )

    def put(self, resource, body):
        with self.lock:
            old = self.objects[resource].get(
                name := body["metadata"]["name"], {"metadata": {}, "spec": 0}
            )
            metadata = body["metadata"] | {
                "uid": old["metadata"].get("uid") or str(next(self._uids)),
                "resourceVersion": str(len(self.events) + 1),
                "generation": old["metadata"].get("generation", 0)
                + (old.get("spec") != body.get("spec")),
            }
            self.objects[resource][name] = stored = body | {"metadata": metadata}
            return self._announce("MODIFIED" if old["metadata"] else "ADDED", resource, stored)

    def change(self, resource, name, **patch):
        with self.lock:
            return self.put(resource, _merged(self.objects[resource][name], patch))

    def as_stored(self, body):
        """Return a ResourceSlice as the real API server would store it."""
        for device in () if self.consumable else body["spec"]["devices"]:
            device.pop("allowMultipleAllocations", None)
        for device in body["spec"]["devices"]:
            for each in device.get("capacity", {}).values():
                each["value"] = re.sub("000$", "k", each["value"])
        body["spec"]["devices"] = body["spec"]["devices"] or None
        return body

    def delete(self, name, resource="resourceslices"):
        with self.lock:
            return self._announce("DELETED", resource, self.objects[resource].pop(name))

    def bookmark(self, resource):
        """Move the version on, and tell the watches of `resource` that have asked for bookmarks."""
        with self.lock:
            version = str(len(self.events) + 1)
            self._announce("BOOKMARK", resource, {"metadata": {"resourceVersion": version}})
            return version

    def _announce(self, kind, resource, found):
        self.events.append(event := {"type": kind, "of": resource, "object": found})
        self.send_to_watchers(event)
        return found

    def seats(self):
        """Return the numbers of the listed seats, by each pool's key."""
        specs = [each["spec"] for each in list(self.slices.values())]
        return {
            spec["pool"]["name"].partition("/")[2]: [
                int(d["name"][5:] or -1) for d in spec["devices"] or ()
            ]
            for spec in specs
        }

    def devices(self):
        """Return the first device of each pool that has any, by the pool's key."""
        specs = [each["spec"] for each in list(self.slices.values())]
        return {s["pool"]["name"].partition("/")[2]: s["devices"][0] for s in specs if s["devices"]}

    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]
