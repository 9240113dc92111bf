"""The scalars and images in one TensorBoard `Event` message, read straight from protobuf's wire format."""

from __future__ import annotations

import math
import struct

Scalar = tuple[float, int, str, float]  # wall time, step, tag, value
Picture = tuple[float, int, str, bytes]  # likewise, with the bytes of a PNG or JPEG file

_Message = dict[int, list[bytes]]  # each field's values; a varint as its eight little-endian bytes

# Field numbers, from TensorFlow's event.proto, summary.proto and tensor.proto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_VALUE = 1
_TAG, _SIMPLE_VALUE, _IMAGE, _TENSOR, _METADATA = 1, 2, 4, 8, 9
_ENCODED_IMAGE = 4
_PLUGIN_DATA, _PLUGIN_NAME = 1, 1
_DTYPE, _CONTENT, _STRINGS = 1, 4, 8
_FLOAT_TYPES = {1: ("<f", 5), 2: ("<d", 6)}  # a dtype's format, and the field that may hold it instead of the content


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & 0xFFFFFFFFFFFFFFFF, at
    raise ValueError("endless varint")


def _message(data: bytes) -> _Message:
    fields: _Message = {}
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            number, at = _varint(data, at)
            value = number.to_bytes(8, "little")
        else:
            size, at = _varint(data, at) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], at)
            value, at = data[at : at + size], at + size
        fields.setdefault(key >> 3, []).append(value)
    return fields


def _field(message: _Message, number: int) -> bytes:
    return message.get(number, [b""])[-1]


def _integer(message: _Message, number: int) -> int:
    return int.from_bytes(_field(message, number)[:8], "little", signed=True)


def _number(value: _Message) -> float | None:
    """torch and TensorFlow 1 write a plain float; TensorFlow 2 and torch's `new_style` a tensor of one element."""
    if _SIMPLE_VALUE in value:
        return float(struct.unpack("<f", _field(value, _SIMPLE_VALUE))[0])
    plugin = _field(_message(_field(_message(_field(value, _METADATA)), _PLUGIN_DATA)), _PLUGIN_NAME)
    if plugin not in (b"", b"scalars"):  # a writer may name it only the first time
        return None
    tensor = _message(_field(value, _TENSOR))
    if (kind := _FLOAT_TYPES.get(_integer(tensor, _DTYPE))) is None:
        return None
    raw = _field(tensor, _CONTENT) or b"".join(tensor.get(kind[1], []))
    return float(struct.unpack(kind[0], raw)[0]) if len(raw) == struct.calcsize(kind[0]) else None


def _image(value: _Message) -> bytes | None:
    """TensorFlow 2 writes a tensor of strings: the width, the height, and the images. We take the first."""
    strings = _message(_field(value, _TENSOR)).get(_STRINGS, [])
    found = _field(_message(_field(value, _IMAGE)), _ENCODED_IMAGE) or b"".join(strings[2:3])
    return found if found.startswith((b"\x89PNG", b"\xff\xd8")) else None


def values_in(record: bytes) -> tuple[list[Scalar], list[Picture]]:
    """Nothing for a record of another kind, or for one that is no message at all."""
    scalars, pictures = [], []
    try:
        event = _message(record)
        (t,), step = struct.unpack("<d", _field(event, _WALL_TIME)), _integer(event, _STEP)
        for value in map(_message, _message(_field(event, _SUMMARY)).get(_VALUE, []) if math.isfinite(t) else ()):
            tag = _field(value, _TAG).decode(errors="replace")
            if (number := _number(value)) is not None:
                scalars.append((t, step, tag, number))
            elif image := _image(value):
                pictures.append((t, step, tag, image))
    except (ValueError, LookupError, struct.error):
        return [], []
    return scalars, pictures
