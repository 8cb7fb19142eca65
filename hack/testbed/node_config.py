"""These files configure a node, on the host and in the guest alike."""

from pathlib import Path

from testbed.api import Manifest

DIRECTORY = "/var/lib/testbed"
AUTHORITY = f"{DIRECTORY}/ca.crt"
KUBECONFIG = f"{DIRECTORY}/kubeconfig"
KUBELET = f"{DIRECTORY}/kubelet.json"
KUBELET_AT_BOOT = f"{DIRECTORY}/kubelet-at-boot.json"
RUNTIME = f"{DIRECTORY}/runtime.conf"
POD_NETWORK = "10.214.0.0/22"


def kubelet(runtime_socket: str) -> Manifest:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{runtime_socket}",
        "authentication": {"x509": {"clientCAFile": AUTHORITY}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cpuManagerPolicy": "static",
        "failCgroupV1": False,  # Kubelets know this key from 1.31, and need it from 1.35.
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "maxPods": 300,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": f"{DIRECTORY}/volume-plugins",
        # However full the machine's disk is, the kubelet must keep the pods, and also the images,
        # which cannot be pulled again.
        "evictionHard": {"memory.available": "10Mi"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        "nodeStatusUpdateFrequency": "1s",
    }


def pod_network() -> Manifest:
    addresses = {"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}


def launcher(python: str, source: Path | str) -> str:
    """Return the text of a `nodeplugin` command that runs the package found under `source`."""
    return f"""\
#!{python}
import sys

sys.path.insert(0, {str(source)!r})
from nodeplugin.cli import main

sys.exit(main())
"""
