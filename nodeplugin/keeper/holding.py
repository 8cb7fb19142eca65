"""Works out how to correct an update of a container, from the daemon's record of its grant."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet


class Recorded(NamedTuple):
    name: str
    exclusive: CpuSet
    pool: CpuSet  # in a move, the old one and the new


def read_record(run_dir: Path, container_id: str) -> Recorded | None:
    """Read a container's grant, or return None if it has none.

    Raises OSError or ValueError if the record is there but cannot be used.
    """
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", container_id):
        return None
    for folder in names.GRANT_FOLDERS:
        try:
            record = json.loads((run_dir / folder / f"{container_id}.json").read_bytes())
            if record["version"] != 1:
                raise ValueError("it is from a newer release")
            grant, request = record["grant"], record["grant"]["request"]
            pool = CpuSet.parse(grant["shared"]) | CpuSet.parse(grant.get("leaving") or "")
            name = "{namespace}/{pod}/{container}".format_map(request)
            return Recorded(name, CpuSet.parse(request["exclusive"]), pool)
        except FileNotFoundError:
            continue
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"it is damaged: {error!r}") from None
    return None


def cpuset_to_set(record: Recorded, requested: CpuSet, own: CpuSet) -> CpuSet:
    """Return the cpuset to put in the update, or no CPUs if the update is right as it is.

    It is right whenever the daemon has answered before the keeper. `own` are the exclusive CPUs.
    The request has the last word on them, as a kubelet that has lost its state may name others. But
    CRI-O rewrites the request, and can leave them out.
    """
    wanted = own | record.pool
    return wanted if requested and wanted != requested else NO_CPUS
