"""The daemon's HTTP pages, as a prober or a scraper gets them."""

import contextlib
import http.client
import socket

from prometheus_client.parser import text_string_to_metric_families


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(port, path, method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=15)) as client:
        client.request(method, path)
        answer = client.getresponse()
        return answer.status, answer.read().decode()


def code(port, path):
    """Return a page's HTTP status, or None while nothing listens on the port."""
    with contextlib.suppress(ConnectionError):
        return get(port, path)[0]
    return None


def scrape(port):
    """Return each metric's value, keyed by its name less the prefix and then its labels' values."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {
        " ".join([s.name.removeprefix("nodeplugin_"), *s.labels.values()]): s.value
        for family in families
        for s in family.samples
    }
