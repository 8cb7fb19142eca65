"""Where the config comes from: a file or flags. Start, reload and `pools` all read it here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nodeplugin import names
from nodeplugin.config import Config, parse_config, profile
from nodeplugin.config.documents import Value, dig, objects
from nodeplugin.config.system_cores import system_cpus
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.host.kubelet_config import Kubelet, find_kubelet
from nodeplugin.host.sysfs import read_efficient_cpus, read_machine
from nodeplugin.host.yaml_files import blaming, read_documents
from nodeplugin.pools import Layout, resolve_layout
from nodeplugin.text import quote
from nodeplugin.topology import Machine


@dataclass(frozen=True, slots=True)
class ConfigSource:
    sysfs: Path
    kubelet_dir: Path
    path: Path | None = None
    shared_cpus: str = ""  # from a flag, when there is no file
    prototype: bool = False  # that flag was --mutual-cpus
    kubelet: Kubelet | None = None  # for `sharedCpus: auto`, when the caller has one already

    def load(
        self, may_be_offline: CpuSet = NO_CPUS, known_domains: Mapping[str, CpuSet] | None = None
    ) -> Layout:
        machine = read_machine(self.sysfs)
        with blaming(self.path or ("--mutual-cpus" if self.prototype else "--shared-cpus")):
            return resolve_layout(self._read(machine), machine, may_be_offline, known_domains)

    def _read(self, machine: Machine) -> Config:
        documents: list[Value] = [{"sharedCpus": self.shared_cpus}]
        if self.path:
            documents = objects(read_documents(self.path))
        config = parse_config(_choose(documents))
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
