"""Loads the config from a file or from flags, for the daemon and for the commands."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nodeplugin import names
from nodeplugin.config import Config, profile
from nodeplugin.config.documents import (
    Value,
    decode,
    dig,
    naming_stray_tabs,
    objects,
    parse_documents,
)
from nodeplugin.config.kubelet.keys import RESERVED
from nodeplugin.config.policy import is_policy, parse_policy, policy_name
from nodeplugin.config.settings import parse_config
from nodeplugin.config.system_cores import system_cpus
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.discovery.kubelet import Kubelet, find_kubelet
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host.sysfs import read_efficient_cpus, read_machine
from nodeplugin.host.yaml_files import blaming, read_bounded
from nodeplugin.pools import Layout, resolve_layout
from nodeplugin.text import quote, suggest
from nodeplugin.topology import Machine

NO_CONFIG = Config(resources=())  # no CPUs, until a policy brings some


@dataclass(frozen=True, slots=True)
class ConfigSource:
    sysfs: Path
    kubelet_dir: Path
    path: Path | None = None
    shared_cpus: str = ""  # from a flag, when there is no file
    prototype: bool = False  # that flag was --mutual-cpus
    kubelet: Kubelet | None = None  # for `sharedCpus: auto`, when the caller has one already
    policy: Path | None = None  # where the node's policy is kept; once there, it beats the rest
    # Asks the kubelet in a directory which CPUs it hands out. Raises OperationError.
    ask_allocatable: Callable[[Path], CpuSet] | None = None

    @property
    def file(self) -> Path | None:
        return self.policy if self.policy and os.path.lexists(self.policy) else self.path

    @property
    def awaits_policy(self) -> bool:
        """Whether the config is to come from a policy that has not arrived yet."""
        return bool(self.policy) and not (self.file or self.shared_cpus)

    def load(
        self, may_be_offline: CpuSet = NO_CPUS, known_domains: Mapping[str, CpuSet] | None = None
    ) -> Layout:
        machine = read_machine(self.sysfs)
        if self.awaits_policy:
            return resolve_layout(NO_CONFIG, machine)
        file = self.file
        with contextlib.ExitStack() as origins:
            flag = "--mutual-cpus" if self.prototype else "--shared-cpus"
            origins.enter_context(blaming(file or flag))
            document: Value = {"sharedCpus": self.shared_cpus}
            data = read_bounded(file) if file else b""
            if file:
                document = _choose(data)
            if is_policy(document):
                if file == self.policy:  # its path would only distract
                    origins.close()
                origins.enter_context(blaming(f"policy {policy_name(document)}"))
            with naming_stray_tabs(data):
                config = parse_policy(document) if is_policy(document) else parse_config(document)
            config = self._completed(config, machine)
            return resolve_layout(config, machine, may_be_offline, known_domains)

    def _completed(self, config: Config, machine: Machine) -> Config:
        if config.system_cores:
            reserved, efficient = (
                self._left_by_kubelet(machine, NO_CPUS),
                read_efficient_cpus(self.sysfs, machine),
            )
            system = system_cpus(config, machine, efficient, reserved)
            config = replace(config, shared_cpus=reserved - system, reserved_cpus=system)
        elif config.auto:
            left = self._left_by_kubelet(machine, config.reserved_cpus)
            config = replace(config, shared_cpus=left)
        if self.prototype:
            return replace(config, resources=(*config.resources, names.PROTOTYPE_RESOURCE))
        return config

    def _left_by_kubelet(self, machine: Machine, system: CpuSet) -> CpuSet:
        with blaming('sharedCpus "auto"'):
            kubelet = self.kubelet or find_kubelet(self.kubelet_dir)
            if kubelet is None:
                raise BadInputError(
                    f"found no running kubelet and no {self.kubelet_dir}/config.yaml; "
                    "check --kubelet-dir, or name the CPUs"
                )
            reserved = self._reserved(kubelet, machine)
            if not reserved - system:
                raise BadInputError(
                    f"the kubelet's reservedSystemCPUs {quote(reserved)} less "
                    f"reservedCpus {quote(system)} leaves nothing; add the pool's CPUs in "
                    f"{kubelet.settings.where(RESERVED)}"
                )
        return reserved - system

    def _reserved(self, kubelet: Kubelet, machine: Machine) -> CpuSet:
        """Return the kubelet's reserved CPUs from its config, or failing that by asking it.

        Its config comes first, so that the pools are ready when the kubelet restarts on a new one.
        """
        if not (why := kubelet.settings.unknown.get(RESERVED)):
            return kubelet.settings.reserved
        if kubelet.answers_in and self.ask_allocatable:
            with contextlib.suppress(OperationError):
                allocatable = self.ask_allocatable(kubelet.answers_in)
                return machine.online - allocatable if allocatable else NO_CPUS
        raise BadInputError(
            f"the kubelet's {RESERVED} is unknown, as {why}; start the kubelet, or name the CPUs"
        )


def _choose(data: bytes) -> Value:
    """Pick the config document out of a file, translating a PerformanceProfile if it has one.

    A profile may come among other manifests. Our own config must come alone, with no key twice.
    """
    may_hold_one = profile.KIND in decode(data)
    if profiles := may_hold_one and profile.find_profiles(parse_documents(data, last_wins=True)):
        if len(profiles) > 1:
            raise BadInputError(f"it holds {len(profiles)} profiles; keep this node's")
        with naming_stray_tabs(data):
            return profile.as_config(profiles[0])
    documents = objects(parse_documents(data))
    if len(documents) > 1:
        raise BadInputError(f"it holds {len(documents)} YAML documents; keep one")
    document = documents[0] if documents else {}
    if dig(document, "kind") in ("KubeletConfig", "KubeletConfiguration"):
        raise BadInputError(
            "this is the kubelet's config, not ours; write a file with sharedCpus: auto "
            "and reservedCpus to take the pool from it"
        )
    kind, kinds = dig(document, "kind"), (names.POLICY_KIND, profile.KIND)
    if kind and not is_policy(document):
        raise BadInputError(f"kind {quote(kind)} is not a config; {suggest(str(kind), kinds)}")
    if not kind and dig(document, "spec"):
        raise BadInputError(f'it has "spec" and no "kind"; add kind: {" or ".join(kinds)}')
    return document
