"""What the daemon and the webhook answer over HTTP, on loopback."""

import json
import socket

from prometheus_client.parser import text_string_to_metric_families

from tests.admission_support import member, self_signed
from tests.compatibility.shapes import key_paths
from tests.machines import write
from tests.standins.pages import get
from tests.standins.webhook import serving

# The values of these labels may change between releases.
_OPEN_LABELS = ("pool", "resource", "hash", "version")


def metrics(port):
    for family in text_string_to_metric_families(get(port, "/metrics")[1]):
        for sample in family.samples:
            yield f"{sample.name} is a {family.type}"
            for label, value in sample.labels.items():
                yield f"{sample.name} {label}={'*' if label in _OPEN_LABELS else value}"


def daemon_routes(port, state):
    for method in ("GET", "HEAD"):
        for path in ("/healthz", "/readyz", "/standbyz", "/metrics"):
            yield f"daemon {method} {path} {get(port, path, method)[0]} while {state}"


def webhook_routes(directory):
    write(directory / "token", "token")
    write(directory / "ca.crt", self_signed("localhost")[0])
    with socket.socket() as api:  # the API server never answers, as these reviews need no lookup
        api.bind(("127.0.0.1", 0))
        flags = (f"--api-server=https://127.0.0.1:{api.getsockname()[1]}", "--any-namespace")
        with serving(directory, f"--service-account-dir={directory}", *flags) as webhook:
            yield f"webhook GET /healthz {webhook.call('GET', '/healthz')[0]}"
            for path in ("/mutate", "/validate"):
                status, body = webhook.post(path, member("du"))
                yield f"webhook POST {path} {status}"
                if status == 200:
                    yield from key_paths(json.loads(body), f"webhook POST {path}")
