"""Formats the report of `doctor`, as text or JSON."""

from dataclasses import asdict

import msgspec

from nodeplugin.cli.findings import has_errors, print_findings, tally
from nodeplugin.cli.output import console, print_item
from nodeplugin.config.kubelet.keys import POLICY, RESERVED
from nodeplugin.config.kubelet.settings import KubeletSettings
from nodeplugin.config.settings import UNALLOCATED
from nodeplugin.doctor.diagnose import Diagnosis
from nodeplugin.doctor.facts import KubeletFacts, NodeFacts
from nodeplugin.text import dotted, plural


def as_json(facts: NodeFacts, diagnosis: Diagnosis) -> dict[str, object]:
    runtime, pools = facts.runtime, facts.layout.pools if facts.layout else ()
    return {
        "ok": not has_errors(diagnosis.findings),
        "findings": [asdict(finding) for finding in diagnosis.findings],
        "passed": diagnosis.passed,
        "skipped": [{"check": name, "reason": why} for name, why in diagnosis.skipped.items()],
        "notes": diagnosis.notes,
        "pools": [{"name": pool.name, "cpus": str(pool.cpus)} for pool in pools],
        "kubelet": facts.kubelet and _kubelet_report(facts.kubelet),
        "runtime": runtime
        and {
            "name": runtime.name,
            "version": runtime.version and dotted(runtime.version),
            "cgroupDriver": runtime.cgroup_driver,
            "sources": runtime.sources,
        },
        "way": msgspec.to_builtins(facts.daemon.way),
        "cgroupVersion": facts.cgroups and facts.cgroups.version,
        "kernel": facts.kernel and dotted(facts.kernel),
    }


def _kubelet_report(kubelet: KubeletFacts) -> dict[str, object]:
    settings, state = kubelet.settings, kubelet.state
    values = {
        "cpuManagerPolicy": settings.policy,
        "cpuManagerPolicyOptions": settings.options,
        "reservedSystemCPUs": str(settings.reserved),
        "topologyManagerPolicy": settings.topology_policy,
        "topologyManagerScope": settings.topology_scope,
        "cgroupDriver": settings.cgroup_driver,
        "containerRuntimeEndpoint": settings.endpoint,
    }
    return {
        "version": kubelet.version and dotted(kubelet.version),
        "files": settings.sources,
        **{key: None if key in settings.unknown else value for key, value in values.items()},
        "sources": {key: settings.source(key) for key in values},
        "state": state
        and {
            "policy": state.policy,
            "default": str(state.default),
            "assigned": str(state.assigned),
        },
    }


def _summary(settings: KubeletSettings) -> str:
    def told(key: str, value: object) -> str:
        return f"{value} (from {source})" if (source := settings.source(key)) else "unknown"

    reserved = told(RESERVED, settings.reserved or "none")
    return f"policy {told(POLICY, settings.policy)}, reserved CPUs {reserved}"


def print_report(facts: NodeFacts, diagnosis: Diagnosis) -> None:
    parts = [f"Linux {dotted(facts.kernel)}"]
    if facts.cgroups:
        parts.append(f"cgroup v{facts.cgroups.version}")
    if facts.runtime:
        parts.append(f"{facts.runtime.name} {dotted(facts.runtime.version)}")
    print_item("Node:    ", ", ".join(parts))
    if kubelet := facts.kubelet:
        print_item("Kubelet: ", f"version {dotted(kubelet.version)}, {_summary(kubelet.settings)}")
    if facts.layout:
        pools = (f"{p.name} ({UNALLOCATED if p.domain else p.cpus})" for p in facts.layout.pools)
        print_item("Pools:   ", ", ".join(pools))
    if way := facts.daemon.way:
        print_item("Way:     ", str(way))
    console().print()
    print_findings(diagnosis.findings, "error")
    for why in dict.fromkeys(diagnosis.skipped.values()):
        names = ", ".join(name for name, reason in diagnosis.skipped.items() if reason == why)
        print_item("Skipped: ", f"{names}: {why}")
    for note in diagnosis.notes:
        print_item("Note: ", note)
    passed = plural(len(diagnosis.passed), "check")
    console().print(f"{passed} passed; {tally(diagnosis.findings, 'error')}.")
