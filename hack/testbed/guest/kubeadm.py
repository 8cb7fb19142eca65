"""This module joins the guest to the cluster anew, with the real kubeadm and its defaults."""

import json

from testbed import node_config
from testbed.api import PORT
from testbed.cluster import Cluster
from testbed.control_plane import BOOT_TIMEOUT
from testbed.flavours import FLAVOURS
from testbed.guest import image
from testbed.guest.node import GuestNode
from testbed.namespace import KUBECONFIG
from testbed.node import LOGS
from testbed.shell import wait_for
from testbed.supplies import conda
from testbed.workspace import WORK

CONFIG = "/var/lib/kubelet/config.yaml"
EXTRA_ARGS = "/etc/default/kubelet"
_TOKEN = "testbd.0123456789abcdef"
# This unit takes the kubelet's flags from the same files as the unit in kubeadm's packages.
_UNIT = f"""\
[Unit]
After=containerd.service
StartLimitIntervalSec=0

[Service]
Environment=GOMAXPROCS=2
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-{EXTRA_ARGS}
ExecStart={image.PROGRAMS}/kubelet --config={CONFIG} \\
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
    --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
StandardOutput=append:{LOGS}/kubelet.log
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
"""


def join(cluster: Cluster) -> None:
    """Join the guest with kubeadm, and leave its runtime with its own defaults for NRI and CDI."""
    node = cluster.node
    assert isinstance(node, GuestNode)
    _publish_settings(cluster)
    node.stop("kubelet")
    cluster.kubectl("delete", "node", node.name)
    programs = conda.kubernetes(FLAVOURS[cluster.flavour].kubernetes)
    node.copy_in(programs, [programs / "kubeadm"], image.PROGRAMS)
    node.write("/etc/systemd/system/kubelet.service", _UNIT)
    node.write(EXTRA_ARGS, "KUBELET_EXTRA_ARGS=\n")
    node.sh(f"""
        sed -i '/^disable = false/d; /^enable_cdi/d' {node_config.RUNTIME}
        rm -rf /var/lib/kubelet
        sysctl -w net.ipv4.ip_forward=1
        systemctl daemon-reload
    """)
    node.restart(node.runtime.name)
    address = f"{cluster.address}:{PORT}"
    token = f"--token={_TOKEN}", "--discovery-token-unsafe-skip-ca-verification"
    no_proxy_runs = "--ignore-preflight-errors=FileExisting-iptables"
    node.run("kubeadm", "join", address, *token, no_proxy_runs, timeout=BOOT_TIMEOUT)
    # As at the first boot, this lets the kubelet's state survive a power cut.
    node.run("chattr", "+D", "/var/lib/kubelet")
    ready = ("wait", f"node/{node.name}", "--for=condition=Ready")
    wait_for(lambda: cluster.kubectl(*ready), "the node to be Ready", BOOT_TIMEOUT)


def _publish_settings(cluster: Cluster) -> None:
    """Create the objects that `kubeadm init` leaves in a cluster for joining nodes to read."""
    version = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
    documents = (
        {
            **version,
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": _TOKEN}],
            "localAPIEndpoint": {"advertiseAddress": cluster.address, "bindPort": PORT},
            "nodeRegistration": {
                "name": cluster.node.name,
                "criSocket": f"unix://{cluster.node.runtime.socket}",
            },
        },
        {
            **version,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": cluster.api.get("/version")["gitVersion"],
        },
        {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "featureGates": dict.fromkeys(FLAVOURS[cluster.flavour].gates, True),
        },
    )
    config = WORK / "kubeadm.yaml"
    config.write_text("\n---\n".join(map(json.dumps, documents)))
    flags = f"--config={config}", f"--kubeconfig={KUBECONFIG}"
    for phase in (["upload-config", "all"], ["bootstrap-token"]):
        cluster.run(["kubeadm", "init", "phase", *phase, *flags])
