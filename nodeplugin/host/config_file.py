"""Where the config comes from: a file or flags. Start, reload and `pools` all read it here."""

from dataclasses import dataclass, replace
from pathlib import Path

from nodeplugin import names
from nodeplugin.config import Config, parse_config
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.documents import MAX_BYTES, Value, parse_documents
from nodeplugin.errors import BadInputError
from nodeplugin.host.sysfs import read_machine
from nodeplugin.pools import Layout, resolve_layout


def read_documents(path: Path) -> list[Value]:
    try:
        with path.open("rb") as file:
            return parse_documents(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise BadInputError(f"cannot read it ({error.strerror}); check the path") from None


@dataclass(frozen=True, slots=True)
class ConfigSource:
    sysfs: Path
    kubelet_dir: Path
    path: Path | None = None
    shared_cpus: str = ""  # from a flag, when there is no file
    prototype: bool = False  # that flag was --mutual-cpus

    def load(self, may_be_offline: CpuSet = NO_CPUS) -> Layout:
        machine = read_machine(self.sysfs)
        try:
            return resolve_layout(self._read(), machine, may_be_offline)
        except BadInputError as error:
            origin = self.path or ("--mutual-cpus" if self.prototype else "--shared-cpus")
            lines = (f"{origin}: {line}" for line in str(error).splitlines())
            raise BadInputError("\n".join(lines)) from None

    def _read(self) -> Config:
        documents: list[Value] = [{"sharedCpus": self.shared_cpus}]
        if self.path:
            documents = read_documents(self.path)
        if len(documents) > 1:
            raise BadInputError(f"it holds {len(documents)} YAML documents; keep one")
        config = parse_config(documents[0] if documents else {})
        if self.prototype:
            return replace(config, resources=(*config.resources, names.PROTOTYPE_RESOURCE))
        return config
