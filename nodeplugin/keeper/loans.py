"""Works out which borrowers must give CPUs back, from the daemon's record of the loans."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.keeper.holding import Recorded, read_record


class RecordedLoans(NamedTuple):
    reserved: CpuSet
    refuge: CpuSet
    cores: list[CpuSet]  # all that a borrower may have
    returning: dict[str, CpuSet]
    no_owners: list[str]

    def wanted_back(self, held: CpuSet) -> CpuSet:
        """Return the borrowed cores that have one of these exclusive CPUs."""
        return CpuSet.union(core for core in self.cores if core.overlaps(held))

    def pool_of(self, record: Recorded, held: CpuSet) -> CpuSet:
        """Return what is left of a pool. Only the daemon borrows other cores."""
        return record.pool - self.wanted_back(held) or self.refuge


def read_loans(run_dir: Path) -> RecordedLoans | None:
    """Read the record, or return None if nothing is borrowed.

    Raises OSError or ValueError if the record is there but cannot be used.
    """
    try:
        record, cpus = json.loads((run_dir / names.LOANS_FILE).read_bytes()), CpuSet.parse
        if record["version"] != 1:
            raise ValueError("it is from a newer release")
        cores = [*map(cpus, record["cores"])]
        returning = {key: cpus(lost) for key, lost in record["returning"].items()}
        reserved, refuge = cpus(record["reserved"]), cpus(record["refuge"])
        return RecordedLoans(reserved, refuge, cores, returning, list(record["no_owners"]))
    except FileNotFoundError:
        return None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"it is damaged: {error!r}") from None


def borrowers_of(
    run_dir: Path, loans: RecordedLoans, cores: CpuSet
) -> Iterator[tuple[str, Recorded]]:
    """Yield each container that may have one of these cores, with its id."""
    for folder in names.GRANT_FOLDERS if cores else ():
        for file in os.listdir(run_dir / folder):
            container_id = file.removesuffix(".json")
            try:
                record = read_record(run_dir, container_id)
            except (OSError, ValueError):  # the others still give theirs back
                continue
            if record and cores.overlaps(record.pool | loans.returning.get(container_id, NO_CPUS)):
                yield container_id, record
