"""The structure of a sample, and where each of its fields lies in a slot of the ring."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from segtui.errors import InputError

FIELD_ALIGNMENT = 64  # a cache line, and enough for every dtype
SAME_SHAPE = "RingLoader needs every sample to have the same structure, shapes and types: resize or pad in the dataset."


@dataclass(frozen=True)
class Field:
    """One tensor, array or number of a sample."""

    path: str
    kind: Literal["tensor", "array", "number"]
    shape: tuple[int, ...]
    dtype: torch.dtype
    array_dtype: np.dtype[Any] | None  # None for tensors, some of whose dtypes numpy lacks

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"a number ({dtype})" if self.kind == "number" else f"{dtype} of shape {self.shape}"


@dataclass(frozen=True)
class Branch:
    """A dict, tuple or list within a sample."""

    path: str
    container: type
    keys: tuple[Any, ...] | None  # None for a sequence
    children: tuple[Branch | Field, ...]


class Layout:
    """What one sample looks like, and so what every batch must look like."""

    def __init__(self, sample: Any, batch_size: int) -> None:
        self.batch_size = batch_size
        self.fields: list[Field] = []
        self.root = _describe(sample, "sample", self.fields)
        self.offsets: list[int] = []
        end = 0
        for field in self.fields:
            self.offsets.append(end)
            end = _round_up(end + field.nbytes * batch_size, FIELD_ALIGNMENT)
        self.slot_bytes = _round_up(max(end, 1), mmap.PAGESIZE)

    def views(self, slot: Any) -> list[torch.Tensor]:
        """A batch-sized tensor for each field. Each has its own storage, which keeps the buffer `slot` alive."""
        views = []
        for field, offset in zip(self.fields, self.offsets, strict=True):
            shape = (self.batch_size, *field.shape)
            if field.nbytes:
                views.append(
                    torch.frombuffer(slot, dtype=field.dtype, count=math.prod(shape), offset=offset).view(shape)
                )
            else:
                views.append(torch.empty(shape, dtype=field.dtype))
        return views

    def leaves(self, sample: Any, index: Any) -> list[Any]:
        """The values of `sample` in the order of `fields`, refusing a sample of another structure."""
        found: list[Any] = []
        _collect(self.root, sample, index, found)
        return found

    def assemble(self, tensors: Sequence[torch.Tensor]) -> Any:
        """Put one tensor a field into the containers that torch's `default_collate` would give."""
        return _assemble(self.root, iter(tensors))


def describe_field(value: Any, path: str) -> Field:
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            raise InputError(f"{path} is a sparse, nested or quantized tensor.", "Return a plain tensor.")
        return Field(path, "tensor", tuple(value.shape), value.dtype, None)
    if isinstance(value, np.ndarray | np.generic | int | float):
        array = np.asarray(value)
        if array.dtype.kind in "biufc":
            native = array.dtype.newbyteorder("=")
            kind: Literal["array", "number"] = "array" if isinstance(value, np.ndarray) else "number"
            return Field(path, kind, array.shape, torch.from_numpy(np.empty(0, native)).dtype, native)
    what = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"of type {type(value).__name__}"
    raise InputError(
        f"{path} is {what}, which has no fixed size in a batch.",
        "RingLoader takes tensors, arrays and numbers, alone or in tuples, lists and dicts. "
        "For a name or other text, return the sample's index and look the text up in your loop.",
    )


def _describe(value: Any, path: str, fields: list[Field]) -> Branch | Field:
    """Also adds each field to `fields`."""
    if isinstance(value, Mapping):
        children = tuple(_describe(child, f"{path}[{key!r}]", fields) for key, child in value.items())
        return Branch(path, type(value), tuple(value), children)
    if isinstance(value, tuple | list):
        children = tuple(_describe(child, f"{path}[{position}]", fields) for position, child in enumerate(value))
        return Branch(path, type(value) if hasattr(value, "_fields") else list, None, children)
    fields.append(describe_field(value, path))
    return fields[-1]


def _collect(node: Branch | Field, value: Any, index: Any, found: list[Any]) -> None:
    if isinstance(node, Field):
        found.append(value)
        return
    if node.keys is None:
        if not isinstance(value, tuple | list) or len(value) != len(node.children):
            raise _other_structure(node, value, index)
        children = value
    else:
        if not isinstance(value, Mapping) or len(value) != len(node.keys) or any(k not in value for k in node.keys):
            raise _other_structure(node, value, index)
        children = [value[key] for key in node.keys]
    for child_node, child in zip(node.children, children, strict=True):
        _collect(child_node, child, index, found)


def _other_structure(node: Branch, value: Any, index: Any) -> InputError:
    if isinstance(value, Mapping):
        has = f"has the keys {list(value)}"
    else:
        has = f"has {len(value)} items" if isinstance(value, tuple | list) else f"is of type {type(value).__name__}"
    had = f"{len(node.children)} items" if node.keys is None else f"the keys {list(node.keys)}"
    return InputError(f"At index {index}, {node.path} {has}, but in the first sample it had {had}.", SAME_SHAPE)


def _assemble(node: Branch | Field, tensors: Iterator[torch.Tensor]) -> Any:
    if isinstance(node, Field):
        return next(tensors)
    children = [_assemble(child, tensors) for child in node.children]
    if node.keys is None:
        return children if node.container is list else node.container(*children)
    items = dict(zip(node.keys, children, strict=True))
    try:
        built = node.container(items)
    except TypeError:  # a mapping such as defaultdict, which cannot be built from items alone
        return items
    # A class whose first argument is one of its fields has just put the whole batch into that field.
    return built if all(key in built and built[key] is not items for key in items) else items


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
