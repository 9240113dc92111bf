"""RingLoader gives DataLoader's batches, and they stay right for as long as they are held."""

import multiprocessing
import random
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler, Subset

from segtui.data import RingLoader
from tests.data.ring import datasets
from tests.data.ring.datasets import Direct, Made, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

MAKERS = [datasets.large, datasets.small, datasets.labelled, datasets.nested, datasets.augmented, float]


def seed_everything():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    make=st.sampled_from([*MAKERS, None]),
    length=st.integers(1, 40),
    batch_size=st.integers(1, 6),
    workers=st.integers(0, 3),
    prefetch=st.integers(1, 3),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    own_generator=st.booleans(),
    persistent=st.sampled_from([True, True, False]),
    breaks=st.lists(st.none() | st.integers(0, 8), min_size=1, max_size=3),
    held_for=st.lists(st.sampled_from([0, 0, 1, 2, 5, 1000]), min_size=1, max_size=6),
)
@example(datasets.augmented, 40, 1, 2, 2, True, False, True, True, [3, None, None], [1000, 0, 2])
@example(datasets.labelled, 1, 4, 3, 1, True, False, False, True, [0, None], [1000])
def test_yields_exactly_the_batches_of_dataloader(
    make, length, batch_size, workers, prefetch, shuffle, drop_last, own_generator, persistent, breaks, held_for
):
    def batches(loader_class):
        seed_everything()
        loader = loader_class(
            Made(length, make) if make else Direct(length),
            batch_size=batch_size,
            shuffle=shuffle,
            num_workers=workers,
            prefetch_factor=prefetch if workers else None,
            drop_last=drop_last,
            generator=torch.Generator().manual_seed(7) if own_generator else None,
            persistent_workers=persistent and workers > 0,
        )
        lengths.append(len(loader))
        for stop in breaks:
            yield from islice(loader, stop)

    lengths = []
    expected = list(batches(DataLoader))
    held, count = {}, 0
    for count, batch in enumerate(batches(RingLoader), 1):
        held[count] = batch
        # A batch is compared only when it is let go, after the workers have had every chance to overwrite it.
        for number in [n for n in held if count >= n + held_for[n % len(held_for)]]:
            assert_same(held.pop(number), expected[number - 1])
    for number, batch in held.items():
        assert_same(batch, expected[number - 1])
    assert count == len(expected)
    assert lengths[0] == lengths[1]


@pytest.mark.parametrize(
    "view", [lambda b: b[1], lambda b: b.numpy()[1], lambda b: b.detach().T[:, 1], lambda b: np.from_dlpack(b)[1]]
)
def test_a_view_alone_keeps_its_batch_valid_even_after_closing(view):
    with RingLoader(Made(60, datasets.large), 2, num_workers=2) as loader:
        kept = [view(batch) for batch in loader]
        list(loader)
    assert [(float(row.min()), float(row.max())) for row in kept] == [(i, i) for i in range(1, 60, 2)]


def test_a_batch_handed_to_a_forked_process_stays_valid_until_that_ends():
    def look_later(batch, go):
        go.wait(200)
        sys.exit(100 + int(batch.max()))

    context = multiprocessing.get_context("fork")
    go = context.Event()
    with RingLoader(Made(30, datasets.large), 1, num_workers=1) as loader:
        epoch = iter(loader)
        next(epoch)
        child = context.Process(target=look_later, args=(next(epoch), go))
        child.start()
        assert [int(batch.max()) for batch in epoch] == list(range(2, 30))
        go.set()
        child.join()
        assert child.exitcode == 101
        assert not any(batch.untyped_storage().resizable() for batch in list(islice(loader, 3)))  # all are lent again


def test_a_dict_class_with_arguments_of_its_own_does_not_garble_the_batch():
    class Sample(dict):
        def __init__(self, image, label=0):
            super().__init__(image=image, label=label)

    batch = next(iter(RingLoader([Sample(1.0, 5), Sample(2.0, 6)], 2)))
    assert (batch["image"].tolist(), batch["label"].tolist()) == ([1, 2], [5, 6])


def test_a_batch_saved_for_backward_stays_valid():
    weight = torch.ones((), requires_grad=True)
    with RingLoader(Made(30, datasets.large), 1, num_workers=1) as loader:
        sum((batch * weight).mean() for batch in loader).backward()
    assert weight.grad == pytest.approx(sum(range(30)))


def test_keeping_labels_does_not_make_the_images_copies():
    with RingLoader(Made(40, datasets.labelled), 2, num_workers=1) as loader:
        labels, lent = [], []
        for image, label in loader:
            labels.append(label)
            lent.append(not image.untyped_storage().resizable())
    assert all(lent)
    assert torch.cat(labels).tolist() == list(range(40))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_persist_and_are_set_up_as_torch_sets_them_up(method):
    def epochs(loader_class, context):
        loader = loader_class(
            Made(6, datasets.worker_facts),
            batch_size=2,
            num_workers=2,
            generator=torch.Generator().manual_seed(3),
            worker_init_fn=datasets.tag_dataset,
            multiprocessing_context=context,
            persistent_workers=True,
        )
        return loader, list(loader)

    ring, batches = epochs(RingLoader, method)
    with ring:
        pids = ring.worker_pids
        assert_same(batches, epochs(DataLoader, "fork")[1])
        assert_same(list(ring), batches)
        assert ring.worker_pids == pids and len(pids) == 2


def test_starting_early_changes_no_batch():
    def loader():
        return RingLoader(
            Made(9, datasets.augmented), 2, True, num_workers=1, generator=torch.Generator().manual_seed(1)
        )

    with loader() as early, loader() as late:
        early.start()
        assert early.worker_pids and not late.worker_pids
        assert_same(list(early), list(late))


def test_distributed_sampler_follows_set_epoch():
    dataset = Made(21, int)
    sampler = DistributedSampler(dataset, num_replicas=2, rank=1)
    with RingLoader(dataset, 4, sampler=sampler, num_workers=2) as loader:
        orders = []
        for epoch in range(2):
            loader.sampler.set_epoch(epoch)
            orders.append(torch.cat(list(loader)).tolist())
            assert orders[-1] == list(sampler)
    assert orders[0] != orders[1]


@pytest.mark.parametrize("workers", [0, 1])
def test_an_empty_dataset_has_no_batches(workers):
    with RingLoader([], 2, num_workers=workers) as loader:
        assert list(loader) == [] and len(loader) == 0


def test_batched_reads_through_getitems_are_used():
    class Batched(Made):
        def __getitems__(self, indices):
            return [index * 10 for index in indices]

    with RingLoader(Subset(Batched(9, None), [1, 3, 5]), 2, num_workers=1) as loader:
        assert [batch.tolist() for batch in loader] == [[10, 30], [50]]


@pytest.mark.parametrize("workers", [0, 1])
def test_read_into_fills_all_but_the_very_first_sample(workers):
    class Marked(Made):
        def read_into(self, index, out):
            out[0].fill_(-index)
            out[1][...] = -index

    with RingLoader(Marked(5, datasets.labelled), 2, sampler=[1, 2, 3, 4], num_workers=workers) as loader:
        images, labels = (torch.cat(column) for column in zip(*loader, strict=True))
    assert labels.tolist() == images[:, -1].tolist() == [1, -2, -3, -4]


def test_an_inherited_read_into_does_not_skip_a_subclass_transform():
    class Doubled(Direct):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "label": 2 * index}

    assert next(iter(RingLoader(Doubled(3), 3)))["label"].tolist() == [0, 2, 4]


def test_flipped_read_only_and_big_endian_arrays_are_taken():
    forms = [np.arange(3.0)[::-1], np.broadcast_to(1.0, 3), np.arange(3, dtype=">f8"), torch.ones(3).double()]
    assert next(iter(RingLoader(forms, 4))).tolist() == [[2, 1, 0], [1, 1, 1], [0, 1, 2], [1, 1, 1]]


def test_the_parent_never_reads_the_dataset():
    reads = []
    with RingLoader(Made(4, lambda index: reads.append(index) or index), 2, num_workers=1) as loader:
        assert len(list(loader)) == 2
    assert reads == []


def test_the_data_package_imports_without_torch():
    code = "import sys, segtui.data.images; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
