"""As much of protobuf's encoding as the keeper needs; the library would add a third to its size.

The field numbers are those of `protos/nri.proto`.
"""

from nodeplugin.nri.wire import WireError

_VARINT, _LENGTH = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_WORD = 1 << 64


def encode(*fields: tuple[int, int | str | bytes]) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3 | _VARINT), _varint(value % _WORD)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | _LENGTH), _varint(len(data)), data]
    return b"".join(parts)


class Message:
    """A decoded protobuf message. Of a repeated field, most methods give only the last."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._numbers: dict[int, int] = {}
        self._parts: dict[int, list[memoryview]] = {}
        view, at = memoryview(data), 0
        while at < len(view):
            tag, at = _read_varint(view, at)
            if tag & 7 == _VARINT:
                self._numbers[tag >> 3], at = _read_varint(view, at)
                continue
            if tag & 7 == _LENGTH:
                size, at = _read_varint(view, at)
            elif not (size := _FIXED_SIZES.get(tag & 7, 0)):
                raise WireError(f"a field of wire type {tag & 7}")
            self._parts.setdefault(tag >> 3, []).append(view[at : at + size])
            at += size
        if at > len(view):
            raise WireError("a field runs past its message")

    def number(self, field: int) -> int:
        value = self._numbers.get(field, 0) % _WORD
        return value - _WORD if value >= _WORD // 2 else value

    def text(self, field: int) -> str:
        return str(self._last(field), errors="replace")

    def texts(self, field: int) -> list[str]:
        return [str(part, errors="replace") for part in self._parts.get(field, ())]

    def inner(self, *path: int) -> "Message":
        message = self
        for field in path:
            message = Message(message._last(field))
        return message

    def each(self, field: int) -> "list[Message]":
        return [Message(part) for part in self._parts.get(field, ())]

    def _last(self, field: int) -> bytes | memoryview:
        return self._parts[field][-1] if field in self._parts else b""


def _varint(value: int) -> bytes:
    data = bytearray()
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])


def _read_varint(view: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(view[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise WireError("a number without end")
