"""Reads what the kubelet remembers of device plugins, even of those that have left."""

from pathlib import Path

from google.protobuf.message import DecodeError as ProtobufError
from msgspec import DecodeError, Raw, Struct, field, json

from nodeplugin.errors import OperationError
from nodeplugin.host.files import read_file
from nodeplugin.stubs import deviceplugin_pb2 as api


class _PodDevices(Struct, rename="pascal"):
    alloc_resp: bytes | None = None  # the plugin's answer to Allocate


class _Data(Struct, rename="pascal"):
    registered_devices: dict[str, Raw] | None = None
    pod_device_entries: list[_PodDevices] | None = None


class _Checkpoint(Struct, rename="pascal"):
    data: _Data = field(default_factory=_Data)


def remembered_resources(device_plugin_dir: Path) -> set[str]:
    """Return the resource names in the kubelet's checkpoint. Raises OperationError."""
    return set(_read(device_plugin_dir).registered_devices or ())


def allocated_cdi_devices(device_plugin_dir: Path) -> set[str]:
    """Return the ids of the CDI devices that plugins have given to pods. Raises OperationError."""
    answers = (each.alloc_resp or b"" for each in _read(device_plugin_dir).pod_device_entries or ())
    try:
        return {
            device.name
            for answer in map(api.AllocateReply.Container.FromString, answers)
            for device in answer.cdi_devices
        }
    except ProtobufError as error:
        raise OperationError(
            f"cannot read the checkpoint in {device_plugin_dir} ({error})"
        ) from None


def _read(device_plugin_dir: Path) -> _Data:
    path = device_plugin_dir / "kubelet_internal_checkpoint"
    try:
        return json.decode(read_file(path), type=_Checkpoint).data
    except FileNotFoundError:
        return _Data()
    except (OSError, DecodeError) as error:
        raise OperationError(f"cannot read {path} ({error})") from None
