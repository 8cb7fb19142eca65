"""The daemon takes the kubeconfigs that kubectl takes, and is the same user with them.

Each case is also given to a real kubectl.
"""

import asyncio
import base64
import ssl
import subprocess
import textwrap
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.apiserver.credentials import read_access
from testbed import flavours
from testbed.supplies import conda
from tests.unit.apiserver.test_authorities import CLUSTER, ROOT, SERVER, SERVER_KEY, issue

NODE = issue("node", CLUSTER, is_authority=False)
KEY = NODE.key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
CURVE = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"
FILES = {
    "ca.crt": CLUSTER.pem,
    "server.pem": SERVER.pem + SERVER_KEY,
    "token": b"from-file\r\n",
    "chain.crt": NODE.pem + CLUSTER.pem,
    "node.key": KEY,
    "curve.key": CURVE + KEY,
    "key-first.pem": KEY + NODE.pem + CLUSTER.pem,
    "old-key.pem": SERVER_KEY + NODE.pem + CLUSTER.pem,
    "windows.pem": (NODE.pem + CLUSTER.pem + KEY).replace(b"\n", b"\r\n"),
}
CONFIG = """\
apiVersion: v1
kind: Config
current-context: "{name}"
contexts: [{{name: "{name}", context: {{cluster: "{name}", user: "{name}"}}}}]
clusters:
- name: "{name}"
  cluster:
    server: {server}
    {trust}
users: [{{name: "{name}", user: {{{user}}}}}]
"""
USUAL = {"name": "a", "server": "https://HOST", "trust": "certificate-authority: ca.crt"}
WRAPPED = textwrap.indent(base64.encodebytes(CLUSTER.pem).decode(), " " * 6)
BEARER, AS_NODE = ["authorization: Bearer t"], ["certificate: node"]


def files(certificate, key):
    return {"user": f"client-certificate: {certificate}, client-key: {key}"}


TAKEN = {
    "a capital scheme": ({"server": "HTTPS://HOST"}, BEARER),
    "a last slash": ({"server": "https://HOST/"}, BEARER),
    "a login in the URL": ({"server": "https://me:p%77@HOST"}, ["authorization: Basic bWU6cHc="]),
    "empty names": ({"name": ""}, BEARER),
    "wrapped base64": ({"trust": f"certificate-authority-data: |\n{WRAPPED}"}, BEARER),
    "yes for true": ({"trust": "insecure-skip-tls-verify: yes"}, BEARER),
    "a key twice": ({"user": "token: old, token: t"}, BEARER),
    "a token's file": ({"user": "tokenFile: token"}, ["authorization: Bearer from-file"]),
    "a token and no file": ({"user": "token: t, tokenFile: gone"}, BEARER),
    "a key and no certificate": ({"user": "token: t, client-key: node.key"}, BEARER),
    "a password": ({"user": "username: me, password: pw"}, ["authorization: Basic bWU6cHc="]),
    "impersonation": (
        {"user": "token: t, as: u, as-uid: '7', as-groups: [g, h], as-user-extra: {a.io/b: [c]}"},
        [
            *BEARER,
            "impersonate-extra-a.io%2fb: c",
            *("impersonate-group: g", "impersonate-group: h"),
            *("impersonate-uid: 7", "impersonate-user: u"),
        ],
    ),
    "a chain": (files("chain.crt", "node.key"), AS_NODE),
    "a curve before the key": (files("chain.crt", "curve.key"), AS_NODE),
    "the key first": (files("key-first.pem", "key-first.pem"), AS_NODE),
    "an old key beside the certificate": (files("old-key.pem", "node.key"), AS_NODE),
    "Windows line ends": (files("windows.pem", "windows.pem"), AS_NODE),
}
REFUSED = {
    "keep one": {"trust": "certificate-authority: ca.crt\n    insecure-skip-tls-verify: true"},
    "No such file": {"user": "tokenFile: gone"},
    "not usable PEM": files("chain.crt", "server.pem"),
    "must be https://": {"server": "HOST"},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        lines = [f"{name.lower()}: {value}" for name, value in self.headers.items()]
        seen = [line for line in lines if line.startswith(("authorization", "impersonate"))]
        if peer := self.connection.getpeercert():
            seen.append(f"certificate: {peer['subject'][0][0][1]}")
        self.server.seen.append((self.headers["Host"], self.path.partition("?")[0], sorted(seen)))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    tls.load_verify_locations(cadata=ROOT.pem.decode())
    tls.verify_mode = ssl.CERT_OPTIONAL
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.socket, made.seen = tls.wrap_socket(made.socket, server_side=True), []
        made.host = f"127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=(0.05,)).start()
        yield made
        made.shutdown()


def write(directory, server, changes):
    fields = USUAL | {"user": "token: t"} | changes
    fields["server"] = fields["server"].replace("HOST", server.host)
    (path := directory / "kubeconfig").write_text(CONFIG.format(**fields))
    return path


def ask(path):
    asyncio.run(Client(partial(asyncio.to_thread, read_access, path)).call("GET", "/who", dict))


def kubectl_works(path):
    kubectl = conda.kubernetes(flavours.find(flavours.HOST_FLAVOUR).kubernetes) / "kubectl"
    argv = [kubectl, f"--kubeconfig={path}", f"--cache-dir={path.parent}", "get", "--raw=/who"]
    return not subprocess.run(argv, stdin=subprocess.DEVNULL, env={}, timeout=60).returncode


@pytest.mark.parametrize("case", TAKEN)
def test_what_kubectl_takes_makes_us_the_same_user(tmp_path, server, case):
    changes, identity = TAKEN[case]
    path = write(tmp_path, server, changes)
    assert kubectl_works(path)
    assert server.seen.pop() == (server.host, "/who", identity)
    server.seen.clear()
    ask(path)
    assert server.seen == [(server.host, "/who", identity)]


@pytest.mark.parametrize("words", REFUSED)
def test_what_kubectl_refuses_is_refused_with_its_cause(tmp_path, server, words):
    path = write(tmp_path, server, REFUSED[words])
    assert not kubectl_works(path)
    with pytest.raises(ApiError, match=words):
        ask(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"user": "exec: {command: get-token}"},
        {"user": "auth-provider: {name: oidc}"},
        {"trust": "proxy-url: http://127.0.0.1:1"},
    ],
)
def test_what_is_not_supported_is_named(tmp_path, server, changes):
    with pytest.raises(ApiError, match="is not supported"):
        ask(write(tmp_path, server, changes))
