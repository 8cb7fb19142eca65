"""Where each Kubernetes distribution keeps the kubelet, and how its settings are changed there.

These facts were read from the distributions' sources. Only kubeadm's own kubelet was run; for EKS
and k0s, only the settings were tried.
"""

import re
from dataclasses import dataclass

from nodeplugin.names import KUBELET_DIR

CONTAINERD = "/run/containerd/containerd.sock"
_RANCHERS = "/run/k3s/containerd/containerd.sock"
_SNAP = "/var/snap/microk8s"
_FROM_2 = "NRI is on from containerd 2.0; before that, set disable = false for its plugin in"


@dataclass(frozen=True, slots=True)
class Distribution:
    name: str
    mark: str  # a pattern for its kubelet's program, unit and files
    service: str
    cri_socket: str
    nri: str
    root: str = KUBELET_DIR
    drop_in_dir: str | None = None
    files: tuple[str, ...] = ()  # the plan's files for it, if it generates the kubelet's config
    slices: tuple[str, ...] = ()  # of its daemons, beside systemd's usual ones


def _rancher(name: str, service: str) -> Distribution:
    agent = f"/var/lib/rancher/{name}/agent/etc"
    nri = f"{_FROM_2} a template beside {agent}/containerd/config.toml"
    mark = rf"/rancher/{name}/|\b{name}-(server|agent)"
    return Distribution(
        name,
        mark,
        service,
        _RANCHERS,
        nri,
        drop_in_dir=f"{agent}/kubelet.conf.d",
        files=("rancher.yaml",),
    )


_ALL = (
    _rancher("k3s", "k3s"),
    _rancher("rke2", "rke2-agent"),
    Distribution(
        *("k0s", "/k0s/", "k0sworker", "/run/k0s/containerd.sock"),
        nri=f"{_FROM_2} a file in /etc/k0s/containerd.d",
        root="/var/lib/k0s/kubelet",
        files=("k0s.yaml",),
    ),
    Distribution(
        *("eks", r"/etc/kubernetes/kubelet/config\.json", "kubelet", CONTAINERD),
        nri=f"{_FROM_2} the NodeConfig's spec.containerd.config",
        files=("nodeconfig.yaml",),
        slices=("runtime.slice",),
    ),
    Distribution(
        *("microk8s", "kubelite", "snap.microk8s.daemon-kubelite"),
        cri_socket=f"{_SNAP}/common/run/containerd.sock",
        nri=f"{_FROM_2} {_SNAP}/current/args/containerd-template.toml",
        root=f"{_SNAP}/common/var/lib/kubelet",
        files=("kubelet.args",),
    ),
    Distribution(
        *("talos", "/etc/kubernetes/kubeconfig-kubelet", "kubelet", CONTAINERD),
        nri="talos.yaml also switches NRI on, which Talos has off before 1.14",
        files=("talos.yaml", "talos-1.14.yaml"),
    ),
    Distribution(
        *("openshift", r"\sconfig=/etc/kubernetes/kubelet\.conf(\s|$)", "kubelet"),
        cri_socket="/var/run/crio/crio.sock",
        nri="NRI is on from CRI-O 1.30; before that, set enable_nri under [crio.nri]",
    ),
    Distribution(
        *("kubeadm", r"\skubeconfig=/etc/kubernetes/kubelet\.conf", "kubelet", CONTAINERD),
        nri="NRI is on from containerd 2.0 and CRI-O 1.30; for older ones, doctor names the switch",
    ),
)
DISTRIBUTIONS = {each.name: each for each in _ALL}


def recognise(program: str, places: dict[str, str]) -> Distribution | None:
    """Tell the distribution from the kubelet's process name and its flags that name paths."""
    evidence = " ".join([program, *(f"{flag}={path}" for flag, path in places.items())])
    return next((each for each in _ALL if re.search(each.mark, evidence)), None)
