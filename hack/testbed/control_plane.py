"""This module starts etcd, the API server, the scheduler and the controller manager."""

import json
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path

from testbed import certificates
from testbed.api import NODE_NAME, PORT, Api
from testbed.certificates import AUTHORITY, AUTHORITY_KEY, CERTIFICATE, KEY
from testbed.namespace import ADDRESS, KUBECONFIG, Namespace
from testbed.shell import wait_for
from testbed.workspace import WORK

# The timeout is generous, because the whole cluster may itself run under emulation.
BOOT_TIMEOUT = 600


def start(namespace: Namespace, gates: Iterable[str], rations_priority: bool) -> None:
    switched_on = f"--feature-gates={','.join(f'{gate}=true' for gate in gates)}"
    certificates.issue(NODE_NAME)
    KUBECONFIG.touch(mode=0o600)
    KUBECONFIG.write_text(kubeconfig(CERTIFICATE, KEY))
    namespace.start("etcd", ["etcd", "--data-dir=/run/testbed/etcd"])
    namespace.start(
        "kube-apiserver",
        [
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            f"--secure-port={PORT}",
            f"--tls-cert-file={CERTIFICATE}",
            f"--tls-private-key-file={KEY}",
            f"--client-ca-file={AUTHORITY}",
            f"--kubelet-client-certificate={CERTIFICATE}",
            f"--kubelet-client-key={KEY}",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={KEY}",
            f"--service-account-signing-key-file={KEY}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--allow-privileged",
            "--enable-bootstrap-token-auth",  # `kubeadm join` needs this.
            *(
                [f"--admission-control-config-file={_ration_priority()}"]
                if rations_priority
                else []
            ),
            switched_on,
            # On 1.34, the scheduler does not start with that gate unless it can list this API.
            f"--runtime-config=resource.k8s.io/v1alpha3={'DRADeviceTaints' in switched_on}",
            # This lets the API server reach a webhook's Service with no kube-proxy.
            "--enable-aggregator-routing",
            "--disable-admission-plugins=TaintNodesByCondition",
        ],
    )
    api = Api(namespace)
    wait_for(lambda: api.text("GET", "/readyz"), "the API server", BOOT_TIMEOUT)
    client = [f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0", switched_on]
    namespace.start("kube-scheduler", ["kube-scheduler", *client])
    namespace.start(
        "kube-controller-manager",
        [
            "kube-controller-manager",
            *client,
            f"--root-ca-file={AUTHORITY}",
            f"--service-account-private-key-file={KEY}",
            # With no node lifecycle controller, a Node that has no kubelet stays schedulable.
            "--controllers=*,bootstrap-signer-controller,-node-lifecycle-controller",
            f"--cluster-signing-cert-file={AUTHORITY}",
            f"--cluster-signing-key-file={AUTHORITY_KEY}",
        ],
    )


def _ration_priority() -> Path:
    classes = ["system-node-critical", "system-cluster-critical"]
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": classes}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limited = [{"resource": "pods", "matchScopes": [scope]}]
    quota = {**version, "kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    path = WORK / "admission.json"
    path.write_text(json.dumps({**version, "kind": "AdmissionConfiguration", "plugins": plugins}))
    return path


def wait_until_pods_are_accepted(api: Api) -> None:
    account = "/api/v1/namespaces/default/serviceaccounts/default"
    wait_for(lambda: api.get(account), "the default service account", BOOT_TIMEOUT)


def kubeconfig(certificate_file: Path, key_file: Path) -> str:
    authority, certificate, key = (
        b64encode(path.read_bytes()).decode() for path in (AUTHORITY, certificate_file, key_file)
    )
    cluster = {"server": f"https://{ADDRESS}:{PORT}", "certificate-authority-data": authority}
    user = {"client-certificate-data": certificate, "client-key-data": key}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": "user", "user": user}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "user"}}],
        "current-context": "testbed",
    }
    return json.dumps(config)
