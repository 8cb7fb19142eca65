"""The daemon's grant records, for a reader that must leave them as they are."""

import os
from pathlib import Path
from typing import Literal

import msgspec

from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import OperationError
from nodeplugin.host.files import read_file
from nodeplugin.placement.grant import Grant


class _Record(msgspec.Struct):
    version: Literal[1]
    grant: Grant


def peek_grants(run_dir: Path) -> list[Grant] | None:
    """None when no daemon has used the directory."""
    if not os.access(run_dir / "grants", os.R_OK):
        return None
    decoder = msgspec.json.Decoder(_Record, dec_hook=lambda _, text: CpuSet.parse(str(text)))
    grants = []
    for path in run_dir.glob("grants/*.json"):
        try:
            grants.append(decoder.decode(read_file(path)).grant)
        except FileNotFoundError:
            continue  # its container has just ended
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise OperationError(f"cannot read {path} ({error}); start the daemon") from None
    return sorted(grants, key=lambda grant: grant.request.name)
