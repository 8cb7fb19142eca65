"""Render the Helm chart, and keep the plain YAML beside it."""

import re
from pathlib import Path

from nodeplugin.version import __version__
from testbed.shell import CHECKOUT, run
from testbed.supplies import conda

CHART = CHECKOUT / "daemonset"
RENDERED = CHART / "rendered"

_POOL = "--set=config.sharedCpus=2-3"
_WEBHOOK = "--set=webhook.enabled=true,webhook.certificate.source="
_FLEET = "--set=fleet.enabled=true,fleet.policy=true"
_WITH_THE_CRDS = ("policy-crd", "node-crd", "roles")
VARIANTS = {
    "daemon.yaml": (_POOL,),
    "daemon-before-1.34.yaml": (_POOL, "--set=dra.deviceClass=false"),
    "classes.yaml": ("--set=daemon.enabled=false,dra.systemd=true",),
    "dra.yaml": (_POOL, "--set=dra.enabled=true"),
    "dra-resource.yaml": (_POOL, "--set=dra.enabled=true,dra.resource=openshift.io/shared-cpus"),
    "fleet.yaml": (f"{_FLEET},fleet.crds=false",),
    "fleet-systemd.yaml": (
        f"{_FLEET},fleet.crds=false,fleet.systemd=true,daemon.enabled=false",
        "--set=dra.deviceClass=false",
    ),
    "crds.yaml": (_FLEET, *(f"-s=templates/fleet/{name}.yaml" for name in _WITH_THE_CRDS)),
    "webhook-cert-manager.yaml": ("--set=daemon.enabled=false", f"{_WEBHOOK}cert-manager"),
    "openshift.yaml": (_POOL, "--set=openshift.enabled=true", f"{_WEBHOOK}openshift"),
}


def template(*flags: str, release: str = "nodeplugin", namespace: str = "nodeplugin") -> str:
    helm = conda.tools() / "helm"
    # Older releases of Helm do not assume DRA by themselves.
    where = f"--namespace={namespace}", "--api-versions=resource.k8s.io/v1"
    return run([helm, "template", release, CHART, *where, *flags]).stdout


def plain_yaml(name: str) -> str:
    flags = VARIANTS[name]
    # Helm's releases differ in the order of documents, and in the blank lines between them.
    documents = sorted(filter(None, map(str.strip, f"\n{template(*flags)}".split("\n---\n"))))
    heading = f"# Written by hack/render, with {' '.join(flags)}"
    return "\n---\n".join([heading, *documents]) + "\n"


def _chart_file() -> str:
    """Return Chart.yaml with the version from nodeplugin/version.py written into it."""
    text = (CHART / "Chart.yaml").read_text()
    return re.sub(r"(?m)^(version|appVersion): .*", rf"\1: {__version__}", text)


def generated() -> dict[Path, str]:
    rendered = {RENDERED / variant: plain_yaml(variant) for variant in VARIANTS}
    return {CHART / "Chart.yaml": _chart_file(), **rendered}


if __name__ == "__main__":
    # Chart.yaml is written first, because the rendered files show its version.
    (CHART / "Chart.yaml").write_text(_chart_file())
    for path, content in generated().items():
        path.write_text(content)
