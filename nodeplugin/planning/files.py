"""The files that put a plan into effect."""

from collections.abc import Mapping

import yaml

from nodeplugin.config import profile
from nodeplugin.config.kubelet import (
    ALPHA_OPTIONS_GATE,
    STRICT_OPTION,
    STRICT_SINCE,
    STRICT_UNGATED_SINCE,
    WHOLE_CORES_OPTION,
    Version,
)
from nodeplugin.planning.cores import Plan

CONFIG = "config.yaml"
KUBELET = "kubelet.conf"
SYSTEMD = "systemd.conf"
VALUES = "values.yaml"
PROFILE = "performance-profile.yaml"
STEPS = "steps.txt"


class _Dumper(yaml.SafeDumper):
    """Quotes CPU lists: Go's YAML reads a bare `0,8` or `1` as something other than text."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if text[:1].isdigit() or text in ("", "true") else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def render_files(
    plan: Plan,
    kubelet: Version | None,
    dra: bool = False,
    allowed: Mapping[str, list[str]] | None = None,
) -> dict[str, str]:
    """`allowed` is what a plan for low latency adds to the config."""
    config: dict[str, object] = {
        "sharedCpus": str(plan.shared),
        "splitBy": plan.split_by,
        "reservedCpus": str(plan.system),
        **(allowed or {}),
    }
    documents = {
        CONFIG: config,
        KUBELET: _kubelet_config(plan, kubelet, whole_cores=bool(allowed)),
        VALUES: {"config": config, **({"dra": {"enabled": True}} if dra else {})},
        PROFILE: _profile(plan),
    }
    texts = {
        name: yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1 << 20)
        for name, document in documents.items()
    }
    texts[SYSTEMD] = f"[Manager]\nCPUAffinity=\nCPUAffinity={plan.system}\n"  # lists add up
    return {name: f"# nodeplugin plan {plan.wanted}\n{text}" for name, text in texts.items()}


def _kubelet_config(plan: Plan, version: Version | None, whole_cores: bool) -> dict[str, object]:
    config: dict[str, object] = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": str(plan.reserved),
    }
    wanted = {
        STRICT_OPTION: version is None or version >= STRICT_SINCE,
        WHOLE_CORES_OPTION: whole_cores,
    }
    if options := {name: "true" for name, is_on in wanted.items() if is_on}:
        config["cpuManagerPolicyOptions"] = options
    if version and STRICT_SINCE <= version < STRICT_UNGATED_SINCE:
        config["featureGates"] = {ALPHA_OPTIONS_GATE: True}
    return config


def _profile(plan: Plan) -> dict[str, object]:
    return {
        "apiVersion": "performance.openshift.io/v2",
        "kind": profile.KIND,
        "metadata": {
            "name": "mixed-cpus",
            "annotations": {profile.SPLIT_ANNOTATION: plan.split_by},
        },
        "spec": {
            "cpu": {
                "reserved": str(plan.system),
                "shared": str(plan.shared),
                "isolated": str(plan.exclusive),
            },
            "workloadHints": {"mixedCpus": True},
            "nodeSelector": {"node-role.kubernetes.io/worker-cnf": ""},
        },
    }
