"""This client calls the API server directly, which costs far less than starting kubectl."""

import http.client
import json
import ssl
from contextlib import closing
from typing import Any

from testbed import certificates
from testbed.namespace import ADDRESS, Namespace
from testbed.shell import ClusterError

Manifest = dict[str, Any]

PORT = 443
NODE_NAME = "testbed"


class ApiError(ClusterError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, namespace: Namespace, token: str = "") -> None:
        """Make a client that acts with `token`, or as the administrator if there is no token."""
        self._namespace = namespace
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(certificates.AUTHORITY)
        if not token:
            self._tls.load_cert_chain(certificates.CERTIFICATE, certificates.KEY)

    def text(self, method: str, path: str, body: Manifest | None = None) -> str:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        payload = None if body is None else json.dumps(body)
        try:
            with closing(http.client.HTTPConnection(ADDRESS, PORT)) as connection:
                plain = self._namespace.connect(ADDRESS, PORT, timeout=90)
                connection.sock = self._tls.wrap_socket(plain, server_hostname=ADDRESS)
                connection.request(method, path, payload, {"Content-Type": kind} | self._headers)
                response = connection.getresponse()
                answer = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise ClusterError(f"{method} {path}: {error}") from error
        if response.status >= 400:
            reason = json.loads(answer).get("message", answer) if answer[:1] == "{" else answer
            raise ApiError(response.status, f"{method} {path}: {response.status} {reason}")
        return answer

    def call(self, method: str, path: str, body: Manifest | None = None) -> Manifest:
        answer: Manifest = json.loads(self.text(method, path, body))
        return answer

    def get(self, path: str) -> Manifest:
        return self.call("GET", path)

    def create(self, manifest: Manifest) -> Manifest:
        version, kind = manifest["apiVersion"], manifest["kind"]
        path = "/api/v1" if version == "v1" else f"/apis/{version}"
        for resource in self.get(path)["resources"]:
            if resource["kind"] == kind and "/" not in resource["name"]:
                if resource["namespaced"]:
                    path += f"/namespaces/{manifest['metadata'].get('namespace', 'default')}"
                return self.call("POST", f"{path}/{resource['name']}", manifest)
        raise ClusterError(f"the API server has no kind {kind!r} in {version}")


def pod_path(name: str) -> str:
    """Return the API path of a pod. `name` is NAMESPACE/NAME, or NAME in the default namespace."""
    namespace, _, pod = name.rpartition("/")
    return f"/api/v1/namespaces/{namespace or 'default'}/pods/{pod}"
