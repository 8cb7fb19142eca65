"""Where the config comes from: a file or flags. Start, reload and `pools` all read it here."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nodeplugin import names
from nodeplugin.config import Config, parse_config, profile
from nodeplugin.config.documents import Value, dig, objects
from nodeplugin.config.policy import is_policy, parse_policy, policy_name
from nodeplugin.config.system_cores import system_cpus
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.host.kubelet_config import Kubelet, find_kubelet
from nodeplugin.host.sysfs import read_efficient_cpus, read_machine
from nodeplugin.host.yaml_files import blaming, read_documents
from nodeplugin.pools import Layout, resolve_layout
from nodeplugin.text import quote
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

    @property
    def file(self) -> Path | None:
        return self.policy if self.policy and os.path.lexists(self.policy) else self.path

    @property
    def awaits_policy(self) -> bool:
        """There is nothing to read yet."""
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
            if file:
                document = _choose(objects(read_documents(file)))
            if is_policy(document):
                if file == self.policy:  # its path would only distract
                    origins.close()
                origins.enter_context(blaming(f"policy {policy_name(document)}"))
            config = parse_policy(document) if is_policy(document) else parse_config(document)
            config = self._completed(config, machine)
            return resolve_layout(config, machine, may_be_offline, known_domains)

    def _completed(self, config: Config, machine: Machine) -> Config:
        if config.system_cores:
            reserved, efficient = (
                self._left_by_kubelet(NO_CPUS),
                read_efficient_cpus(self.sysfs, machine),
            )
            system = system_cpus(config, machine, efficient, reserved)
            config = replace(config, shared_cpus=reserved - system, reserved_cpus=system)
        elif config.auto:
            config = replace(config, shared_cpus=self._left_by_kubelet(config.reserved_cpus))
        if self.prototype:
            return replace(config, resources=(*config.resources, names.PROTOTYPE_RESOURCE))
        return config

    def _left_by_kubelet(self, system: CpuSet) -> CpuSet:
        with blaming('sharedCpus "auto"'):
            kubelet = self.kubelet or find_kubelet(self.kubelet_dir)
            if kubelet is None:
                raise BadInputError(
                    f"found no running kubelet and no {self.kubelet_dir}/config.yaml; "
                    "check --kubelet-dir, or name the CPUs"
                )
            settings = kubelet.settings
            if not settings.reserved - system:
                raise BadInputError(
                    f"the kubelet's reservedSystemCPUs {quote(settings.reserved)} less "
                    f"reservedCpus {quote(system)} leaves nothing; add the pool's CPUs in "
                    f"{settings.where('reservedSystemCPUs')}"
                )
        return settings.reserved - system


def _choose(documents: list[Value]) -> Value:
    """A profile may come among other manifests; our own config comes alone."""
    if profiles := [document for document in documents if profile.is_profile(document)]:
        if len(profiles) > 1:
            raise BadInputError(f"it holds {len(profiles)} profiles; keep this node's")
        return profile.as_config(profiles[0])
    if len(documents) > 1:
        raise BadInputError(f"it holds {len(documents)} YAML documents; keep one")
    document = documents[0] if documents else {}
    if dig(document, "kind") in ("KubeletConfig", "KubeletConfiguration"):
        raise BadInputError(
            "this is the kubelet's config, not ours; write a file with sharedCpus: auto "
            "and reservedCpus to take the pool from it"
        )
    return document
