"""Writes the kubelet's settings in the form of each distribution that generates its config."""

from collections.abc import Callable, Iterator, Mapping

from nodeplugin.config.kubelet.keys import KEY_OF_FLAG

Settings = Mapping[str, object]
K0S_PROFILE = "nodeplugin"
_FLAG_OF_KEY = {key: flag for flag, key in KEY_OF_FLAG.items()} | {"featureGates": "feature-gates"}


def _flags(settings: Settings) -> Iterator[str]:
    for key, value in settings.items():
        flag = _FLAG_OF_KEY[key]
        if isinstance(value, dict):  # one pair to a flag
            yield from (f"{flag}={name}={str(on).lower()}" for name, on in value.items())
        else:
            yield f"{flag}={','.join(value) if isinstance(value, list) else value}"


def _rancher(settings: Settings) -> object:
    return {"kubelet-arg+": list(_flags(settings))}


def _microk8s(settings: Settings) -> str:
    return "".join(f"--{flag}\n" for flag in _flags(settings))


def _k0s(settings: Settings) -> object:
    spec = {"workerProfiles": [{"name": K0S_PROFILE, "values": settings}]}
    return {"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig", "spec": spec}


def _eks(settings: Settings) -> object:
    spec = {"kubelet": {"config": settings}}
    return {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}


def _talos(settings: Settings) -> object:
    nri = {
        "path": "/etc/cri/conf.d/20-customization.part",
        "op": "create",
        "content": '[plugins."io.containerd.nri.v1.nri"]\ndisable = false\n',
    }
    return {"machine": {"kubelet": {"extraConfig": settings}, "files": [nri]}}


def _talos_1_14(settings: Settings) -> object:
    return {"apiVersion": "v1alpha1", "kind": "KubeletConfig", "config": settings}


FORMS: Mapping[str, Callable[[Settings], object]] = {
    "rancher.yaml": _rancher,
    "kubelet.args": _microk8s,
    "k0s.yaml": _k0s,
    "nodeconfig.yaml": _eks,
    "talos.yaml": _talos,
    "talos-1.14.yaml": _talos_1_14,
}
