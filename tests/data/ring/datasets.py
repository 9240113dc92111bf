"""Datasets for RingLoader's tests, at the top level of a module so that spawned workers can import them."""

import random
from collections import namedtuple
from collections.abc import Mapping

import numpy as np
import torch
from torch.utils.data import get_worker_info

from segtui.data.ring.slots import LEND_FROM_BYTES

Pair = namedtuple("Pair", "image label")
LARGE = LEND_FROM_BYTES // 4  # floats in a sample that is lent rather than copied out


class Made:
    """`make(index)` for each index."""

    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def large(index):
    return torch.full((LARGE,), float(index))


def small(index):
    return np.arange(6, dtype=np.int16).reshape(2, 3)[:, ::-1].copy() + index


def labelled(index):
    return large(index), index


def nested(index):
    return {
        "pair": Pair(large(index).numpy(), np.float32(index)),
        "more": [index % 2 == 0, index / 3, {"half": torch.full((3,), index, dtype=torch.bfloat16)}],
        "none": torch.empty(0, 4),
    }


def augmented(index):
    return large(index) + torch.rand(()), random.random(), np.random.rand()


def worker_facts(index):
    info = get_worker_info()
    return info.id, info.num_workers, info.seed, getattr(info.dataset, "tag", -1), torch.get_num_threads()


def tag_dataset(worker_id):
    get_worker_info().dataset.tag = 10 + worker_id


class Direct(Made):
    def __init__(self, length):
        super().__init__(length, None)

    def __getitem__(self, index):
        return {"image": large(index), "label": index, "mask": np.full((2, 2), index, np.uint8)}

    def read_into(self, index, out):
        out["image"].fill_(index)
        out["label"] = index
        out["mask"][...] = index


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert torch.equal(ours, theirs)
    elif isinstance(ours, Mapping):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    else:
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
