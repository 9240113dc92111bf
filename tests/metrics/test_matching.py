import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment

from segtui.data.instances import Instances
from segtui.data.rle import RunMask
from segtui.metrics.matching import match, overlapping

SHAPE = (4, 3)
stacks = st.lists(arrays(bool, SHAPE), max_size=6)


def instances(masks, **columns):
    return Instances.of_masks(map(RunMask.from_array, masks), SHAPE, **columns)


@settings(derandomize=True, deadline=None, database=None)
@given(stacks, stacks, st.sampled_from([0, 0.3, 0.5]))
def test_pairs_equal_those_of_a_full_table_even_where_objects_overlap(true, found, least):
    table = np.array([(a & b).sum() / max((a | b).sum(), 1) for a in true for b in found])
    table = table.reshape(len(true), len(found))
    pairs, ours = overlapping(instances(true), instances(found)), np.zeros_like(table)
    ours[pairs.true, pairs.found] = pairs.ious
    np.testing.assert_allclose(ours, table)

    best = match(instances(true), instances(found), least)
    table[table < least] = 0
    assert len(set(best.true)) == len(set(best.found)) == len(best)
    assert best.ious.sum() == pytest.approx(table[linear_sum_assignment(table, maximize=True)].sum())


def test_only_objects_of_one_class_are_paired_and_never_a_crowd():
    whole = [np.ones(SHAPE, bool)] * 3
    true = instances(whole, class_ids=[1, 2, 3], crowd=[False, False, True])
    pairs = match(true, instances(whole, class_ids=[2, 3, 4]))
    assert (pairs.true.tolist(), pairs.found.tolist()) == ([1], [0])


def test_a_hundred_thousand_objects_are_matched_without_a_full_table():
    labels = np.arange(1, 100_001).reshape(250, 400).repeat(4, 0)
    pairs = match(Instances.of_labels(labels), Instances.of_labels(np.roll(labels, 1, 0)))
    assert np.array_equal(pairs.true, np.arange(100_000)) and np.array_equal(pairs.found, pairs.true)
    assert set(pairs.ious) == {0.6}


def test_objects_of_images_of_different_sizes_are_refused():
    with pytest.raises(ValueError, match="cannot be compared"):
        match(instances([]), Instances.of_labels(np.ones((3, 4), int)))
