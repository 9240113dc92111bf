"""Read samples from a dataset into the rows of a batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from segtui.data.ring.layout import SAME_SHAPE, Branch, Field, Layout, describe_field
from segtui.errors import InputError


class Batch:
    """The tensors of one batch, written row by row. A value that is not like the first sample's is refused."""

    def __init__(self, layout: Layout, tensors: Sequence[torch.Tensor]) -> None:
        self.layout = layout
        self._columns = [
            tensor if field.kind == "tensor" else tensor.numpy()
            for field, tensor in zip(layout.fields, tensors, strict=True)
        ]

    def write(self, row: int, sample: Any, index: Any) -> None:
        values = self.layout.leaves(sample, index)
        for field, column, value in zip(self.layout.fields, self._columns, values, strict=True):
            column[row] = _checked(field, value, index)

    def read_into(self, row: int, dataset: Any, index: Any) -> None:
        views = [column[row, ...] for column in self._columns]
        dataset.read_into(index, _out(self.layout.root, iter(views), index))
        for field, view in zip(self.layout.fields, views, strict=True):
            # torch resizes an `out=` tensor of the wrong shape in place, over the rows beside it.
            if view.shape != field.shape:
                raise _mismatch(field, view, index)


class Reading:
    """The samples of one batch. The first can be seen before there is a batch to write to, and is read only once."""

    def __init__(self, dataset: Any, indices: Sequence[Any]) -> None:
        self._dataset = dataset
        self._indices = indices
        self._direct = _offers_read_into(type(dataset))
        self._ready: list[Any] = []
        if not self._direct and getattr(dataset, "__getitems__", None):
            self._ready = dataset.__getitems__(indices)
            if not isinstance(self._ready, list | tuple) or len(self._ready) != len(indices):
                raise InputError("The dataset's __getitems__ must return a list with one sample for each index.")

    def first(self) -> Any:
        if not self._ready:
            self._ready = [self._dataset[self._indices[0]]]
        return self._ready[0]

    def fill(self, batch: Batch) -> None:
        for row, index in enumerate(self._indices):
            if row < len(self._ready):
                batch.write(row, self._ready[row], index)
            elif self._direct:
                batch.read_into(row, self._dataset, index)
            else:
                batch.write(row, self._dataset[index], index)


def _offers_read_into(dataset_class: type) -> bool:
    """False for a subclass or wrapper that changes only `__getitem__`: the inner `read_into` would skip the change."""
    for owner in dataset_class.__mro__:
        if "read_into" in vars(owner):
            return callable(getattr(dataset_class, "read_into", None))
        if "__getitem__" in vars(owner):
            return False
    return False


def _checked(field: Field, value: Any, index: Any) -> Any:
    """`value`, ready to assign to its row. Assignment alone would broadcast and cast it without a word."""
    if field.kind == "tensor":
        if isinstance(value, torch.Tensor) and value.dtype == field.dtype and value.shape == field.shape:
            return value.detach() if value.requires_grad else value
    elif isinstance(value, np.ndarray | np.generic | int | float):
        array = np.asarray(value)
        whole_number_for_float = type(value) is int and field.dtype == torch.float64
        if array.shape == field.shape and (array.dtype == field.array_dtype or whole_number_for_float):
            return array
    return _converted(field, value, index)


def _converted(field: Field, value: Any, index: Any) -> Any:
    """The rare value that fits its field in another form: an array for a tensor, or another byte order."""
    other = describe_field(value, f"At index {index}, {field.path}")
    if (other.shape, other.dtype) != (field.shape, field.dtype):
        raise _mismatch(field, value, index)
    if field.kind == "tensor":
        return torch.from_numpy(np.array(value, dtype=other.array_dtype))
    return value.numpy(force=True) if other.kind == "tensor" else value


def _mismatch(field: Field, value: Any, index: Any) -> InputError:
    other = describe_field(value, field.path)
    return InputError(f"At index {index}, {field.path} is {other}, but in the first sample it was {field}.", SAME_SHAPE)


def _out(node: Branch | Field, views: Iterator[Any], index: Any) -> Any:
    """The `out` of `read_into`: the sample's structure, in containers where a view cannot be replaced by mistake."""
    if isinstance(node, Field):
        return next(views)
    children = [_out(child, views, index) for child in node.children]
    if node.keys is None:
        return tuple(children) if node.container is list else node.container(*children)
    return _OutDict(node, children, index)


class _OutDict(Mapping[Any, Any]):
    """`out["label"] = 3` writes to the batch. In a plain dict it would leave an earlier batch's value there."""

    def __init__(self, node: Branch, views: list[Any], index: Any) -> None:
        self._nodes = dict(zip(node.keys or (), node.children, strict=True))
        self._views = dict(zip(self._nodes, views, strict=True))
        self._index = index

    def __getitem__(self, key: Any) -> Any:
        return self._views[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        node, view = self._nodes[key], self._views[key]
        if value is view:  # `out[key] *= 2` ends by assigning the view to itself
            return
        if not isinstance(node, Field):
            raise TypeError(f"{node.path} holds several fields: assign to each of them.")
        view[...] = _checked(node, value, self._index)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)
