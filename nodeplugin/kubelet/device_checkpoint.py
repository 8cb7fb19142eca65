"""Reads which resource names the kubelet remembers as device plugins', even after they left."""

from pathlib import Path

from msgspec import DecodeError, Raw, Struct, field, json

from nodeplugin.errors import OperationError
from nodeplugin.host.files import read_file


class _Data(Struct, rename="pascal"):
    registered_devices: dict[str, Raw] | None = None


class _Checkpoint(Struct, rename="pascal"):
    data: _Data = field(default_factory=_Data)


def remembered_resources(device_plugin_dir: Path) -> set[str]:
    """Return the resource names in the kubelet's checkpoint. Raises OperationError."""
    path = device_plugin_dir / "kubelet_internal_checkpoint"
    try:
        return set(json.decode(read_file(path), type=_Checkpoint).data.registered_devices or ())
    except FileNotFoundError:
        return set()
    except (OSError, DecodeError) as error:
        raise OperationError(f"cannot read {path} ({error})") from None
