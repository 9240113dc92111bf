"""What each tool does to a plane."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.data.classes import IGNORE, Class
from segtui.data.formats.label_folder.folder import Scheme
from segtui.data.formats.label_folder.stored import Maker, blank_cells
from segtui.errors import InputError
from segtui.labelling.stroke import Stroke
from segtui.labelling.tools import Draft, Guess

SHAPE = (40, 60)
CLASSES = tuple(Class(n, name, (n, 0, 0)) for n, name in enumerate(["background", "cell", "dirt"]))
LEFT, RIGHT, APART = np.s_[10:24, 6:20], np.s_[10:24, 20:34], np.s_[28:38, 44:56]


def region(*boxes):
    mask = np.zeros(SHAPE, bool)
    for box in boxes:
        mask[box] = True
    return mask


def draft_of(numbered=False, has_objects=True, classes=CLASSES):
    """Two cells that touch, and one apart, are predicted."""
    numbers = region(LEFT) * 5 + region(RIGHT) * 9 + region(APART) * 2
    guess = Guess((numbers > 0).astype(np.int16), numbers if numbered else None, frozenset(), "a model")
    return Draft(blank_cells(SHAPE), Scheme(classes, has_objects), guess)


def objects(draft):
    return sorted(np.bincount(draft.numbers.ravel())[np.setdiff1d(draft.numbers, [0])].tolist())


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 59)), min_size=1, max_size=4), st.floats(0.5, 6))
def test_the_screen_samples_the_very_pixels_that_a_stroke_saves(points, radius):
    stroke, rows, columns = Stroke(tuple(points), radius, 1.5), np.arange(0, 40, 3), np.repeat(np.arange(60), 2)
    saved = stroke.mask(SHAPE)
    assert all(saved[point] for point in points)
    assert np.array_equal(stroke.covers(rows, columns), saved[np.ix_(rows, columns)])


def test_accepting_keeps_what_a_person_drew_and_records_the_rest_as_accepted():
    draft = draft_of(has_objects=False)
    draft.paint(Stroke(((15, 8), (15, 16)), 1), 2)
    drawn = draft.labels == 2
    draft.accept()
    assert np.array_equal(draft.labels, np.where(drawn, 2, region(LEFT, RIGHT, APART)))
    assert np.array_equal(draft.makers, np.where(drawn, Maker.DRAWN, Maker.ACCEPTED))
    assert draft.model == "a model" and not draft.numbers.any()


def test_the_dataset_s_own_labels_give_way_only_when_that_is_asked():
    draft = draft_of(has_objects=False)
    draft.labels[:], draft.makers[:] = 2, Maker.ORIGINAL
    draft.accept()
    assert (draft.labels == 2).all()
    draft.accept(over_original=True)
    assert np.array_equal(draft.labels, region(LEFT, RIGHT, APART))


@pytest.mark.parametrize(("numbered", "sizes"), [(True, [120, 196, 196]), (False, [120, 392])])
def test_accepted_objects_are_the_model_s_own_or_else_its_regions_and_take_in_strokes(numbered, sizes):
    draft = draft_of(numbered)
    draft.paint(Stroke(((15, 9), (15, 16)), 1), 1)
    assert not draft.numbers.any()
    draft.accept()
    assert objects(draft) == sizes


def test_a_mask_within_a_predicted_region_takes_its_rim_and_leaves_the_neighbour_apart():
    draft = draft_of()
    draft.take_mask(region(np.s_[11:23, 7:19]), 1, "sam")
    draft.accept()
    assert len(objects(draft)) == 3
    assert draft.numbers[10, 6] == draft.numbers[15, 12] != draft.numbers[15, 30]


def test_a_mask_spares_strokes_of_other_classes_and_replaces_an_object_whole():
    draft = draft_of(numbered=True)
    draft.accept()
    draft.paint(Stroke(((30, 46),), 1), 2)
    draft.take_mask(region(np.s_[28:38, 44:55]), 1, "sam")
    assert draft.labels[30, 46] == 2 and objects(draft) == [115, 196, 196]
    assert draft.makers[35, 50] == Maker.CHOSEN


def test_a_predicted_region_is_split_and_merged_without_accepting_the_rest():
    draft = draft_of()
    draft.split(Stroke(((5, 20), (30, 19))))
    assert len(objects(draft)) == 2 and np.array_equal(draft.labels != IGNORE, region(LEFT, RIGHT))
    assert draft.numbers[15, 10] != draft.numbers[15, 30]
    draft.merge(Stroke(((15, 10), (15, 30))))
    assert objects(draft) == [392]
    with pytest.raises(InputError, match="right across"):
        draft.split(Stroke(((5, 20), (15, 20))))
    with pytest.raises(InputError, match="into another"):
        draft.merge(Stroke(((15, 10), (15, 30))))


def test_filling_changes_one_object_and_deleting_makes_it_background():
    draft = draft_of(numbered=True)
    draft.accept()
    draft.fill((15, 10), 2)
    assert np.array_equal(draft.labels == 2, region(LEFT)) and len(objects(draft)) == 3
    draft.delete((15, 30))
    assert not draft.labels[RIGHT].any() and objects(draft) == [120, 196]


def test_without_a_background_deleting_leaves_a_region_unlabelled():
    draft = draft_of(has_objects=False, classes=CLASSES[1:])
    draft.fill((30, 50), 2)
    assert np.array_equal(draft.labels == 2, region(APART))
    draft.delete((30, 50))
    assert (draft.labels == IGNORE).all() and not draft.makers.any()


def test_an_outline_is_one_object_that_the_brush_extends_and_the_eraser_cuts():
    draft = draft_of()
    draft.outline(Stroke(((2, 2), (2, 11), (6, 11), (6, 2))), 1)
    assert objects(draft) == [50]
    draft.paint(Stroke(((4, 10), (4, 15)), 0.5), 1)
    assert objects(draft) == [54]
    draft.erase(Stroke(((2, 2), (6, 2)), 0.5))
    assert objects(draft) == [49] and draft.labels[4, 2] == IGNORE
