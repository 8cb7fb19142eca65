"""Renders the files that put a plan into effect."""

from collections.abc import Mapping

import yaml

from nodeplugin import remedies
from nodeplugin.config import profile
from nodeplugin.config.kubelet.keys import (
    ALPHA_OPTIONS_GATE,
    ENFORCED,
    OPTIONS,
    POLICY,
    RESERVED,
    RESERVED_CGROUPS,
    STRICT_OPTION,
    STRICT_SINCE,
    STRICT_UNGATED_SINCE,
    WHOLE_CORES_OPTION,
)
from nodeplugin.names import KUBELET_DIR
from nodeplugin.planning import own_forms
from nodeplugin.planning.cores import Plan
from nodeplugin.planning.target import Target

CONFIG = "config.yaml"
KUBELET = "kubelet.conf"
SYSTEMD = "systemd.conf"
VALUES = "values.yaml"
PROFILE = "performance-profile.yaml"
STEPS = "steps.txt"
IRQBALANCE = {  # each file's name, by the place where it is installed
    remedies.IRQBALANCE_ENVIRONMENT: "irqbalance.env",
    remedies.IRQBALANCE_DROP_IN: "irqbalance.conf",
}


class _Dumper(yaml.SafeDumper):
    """Quotes CPU lists: Go's YAML reads a bare `0,8` or `1` as something other than text."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if text[:1].isdigit() or text in ("", "true") else None
        style = "|" if "\n" in text else style
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def render_files(plan: Plan, target: Target, allowed: Mapping[str, list[str]]) -> dict[str, str]:
    """Return each file's text by its name. `allowed` is what low latency adds to the config."""
    config: dict[str, object] = {
        "sharedCpus": str(plan.shared),
        "splitBy": plan.split_by,
        "reservedCpus": str(plan.system),
        **allowed,
    }
    settings = kubelet_settings(plan, target)
    header = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    documents = {
        CONFIG: config,
        KUBELET: header | settings,
        VALUES: {"config": config, **_chart_values(target)},
        PROFILE: _profile(plan, target.mixed_cpus),
    }
    texts = {name: _dump(document) for name, document in documents.items()}
    texts[SYSTEMD] = f"[Manager]\nCPUAffinity=\nCPUAffinity={plan.system}\n"  # lists add up
    for place, text in remedies.irqbalance_files(plan.machine.online - plan.system).items():
        texts[IRQBALANCE[place]] = text
    for name in target.own_files:
        form = own_forms.FORMS[name](settings)
        texts[name] = form if isinstance(form, str) else _dump(form)
    return {name: f"# nodeplugin plan {plan.request}\n{text}" for name, text in texts.items()}


def _dump(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1 << 20)


def kubelet_settings(plan: Plan, target: Target) -> dict[str, object]:
    settings: dict[str, object] = {POLICY: "static", RESERVED: str(plan.reserved)}
    settings |= dict.fromkeys(RESERVED_CGROUPS, "")  # they clash with reservedSystemCPUs
    kept = [each for each in target.enforced if "-reserved" not in each]  # others need the cgroups
    if len(kept) < len(target.enforced):
        settings[ENFORCED] = kept or ["none"]
    version = target.version
    wanted = {
        STRICT_OPTION: version is None or version >= STRICT_SINCE,
        WHOLE_CORES_OPTION: target.low_latency,
    }
    if options := {name: "true" for name, is_on in wanted.items() if is_on}:
        settings[OPTIONS] = options
    if version and STRICT_SINCE <= version < STRICT_UNGATED_SINCE:
        settings["featureGates"] = {ALPHA_OPTIONS_GATE: True}
    return settings


def _chart_values(target: Target) -> dict[str, object]:
    values: dict[str, object] = {"dra": {"enabled": True}} if target.dra else {}
    if target.root != KUBELET_DIR:
        values["kubeletDir"] = target.root
        values |= {"criSocket": target.distribution.cri_socket} if target.distribution else {}
    return values | ({"openshift": {"enabled": True}} if target.is_on("openshift") else {})


def _profile(plan: Plan, mixed_cpus: bool) -> dict[str, object]:
    """Return the plan as a PerformanceProfile.

    Without OpenShift's gate MixedCPUsAllocation, spec.cpu.shared is accepted but not reserved. So
    unless `mixed_cpus` is set, the pool goes into spec.cpu.reserved and an annotation names it.
    """
    annotations = {profile.SPLIT_ANNOTATION: plan.split_by}
    sets = {"reserved": plan.system, "shared": plan.shared}
    if not mixed_cpus:
        sets = {"reserved": plan.reserved}
        annotations[profile.POOL_ANNOTATION] = str(plan.shared)
    return {
        "apiVersion": "performance.openshift.io/v2",
        "kind": profile.KIND,
        "metadata": {"name": "mixed-cpus", "annotations": annotations},
        "spec": {
            "cpu": {
                name: str(cpus) for name, cpus in (sets | {"isolated": plan.exclusive}).items()
            },
            **({"workloadHints": {"mixedCpus": True}} if mixed_cpus else {}),
            "nodeSelector": {"node-role.kubernetes.io/worker-cnf": ""},
        },
    }
