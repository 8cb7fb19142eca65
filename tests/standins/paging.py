"""Makes the stand-in API server give lists in pages, and hold a fleet for the webhook."""

import json
from base64 import b64decode
from datetime import UTC, datetime

from nodeplugin.apiserver import fleet
from tests.standins.api_server import ApiServer


class PagingApiServer(ApiServer):
    def __init__(self, root):
        super().__init__(root)
        self.install_fleet().objects["pods"] = {}
        self.list_queries, self.broken_from = [], None
        cluster = json.loads(self.kubeconfig.read_text())["clusters"][0]["cluster"]
        (root / "ca.crt").write_bytes(b64decode(cluster["certificate-authority-data"]))
        self.url = cluster["server"]
        self.webhook_flags = f"--api-server={self.url}", f"--service-account-dir={root}"

    def answer(self, method, path, query, body):
        whole = {key: value for key, value in query.items() if key not in ("limit", "continue")}
        if path.endswith("/pods"):
            whole = {}  # the stand-in knows none of their selectors
        status, found = super().answer(method, path, whole, body)
        if "items" not in found:
            return status, found
        self.list_queries.append(query)
        start = int(query.get("continue", "+/=0").removeprefix("+/="))  # tokens need escaping
        if self.broken_from is not None and start >= self.broken_from:
            return 500, {}
        end = start + int(query.get("limit", len(found["items"])))
        more = {"continue": f"+/={end}"} if end < len(found["items"]) else {}
        return status, {"metadata": found["metadata"] | more, "items": found["items"][start:end]}

    def add_node(self, name, **status):
        """Add a node that is alive and ready, and has an open pool."""
        ready = {
            "leaseNamespace": "own",
            "conditions": [{"type": "Ready", "status": "True"}],
            "pools": [{"name": "a", "cpus": "2", "maxContainers": 9}],
        }
        self.put("sharedcpunodes", {"metadata": {"name": name}, "status": ready | status})
        self.beat(name)

    def beat(self, name):
        labels = {fleet.HEARTBEAT_LABEL: "true"}
        metadata = {"name": fleet.heartbeat_name(name), "namespace": "own", "labels": labels}
        spec = {"renewTime": datetime.now(UTC).isoformat(), "leaseDurationSeconds": 0}
        self.put("leases", {"metadata": metadata, "spec": spec})
