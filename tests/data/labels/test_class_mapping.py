from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from segtui.data.classes import IGNORE, Class
from segtui.data.labels.class_mapping import map_classes
from segtui.data.masks.coded import Marking, grey
from tests.data.made import (
    BINARY,
    BLACK,
    GREEN,
    IDS,
    PHOTO,
    RED,
    WHITE,
    assert_labels,
    checked,
    labelme,
    marked,
    names,
    opened,
    photo,
    refusal,
    slices,
    with_palette,
    write,
)

BLUE = (0, 0, 255)


def dataset_of(root, *masks, suffix="png"):
    masks = masks * 2 if len(masks) == 1 else masks
    files = {f"images/{n}.png": PHOTO for n in range(len(masks))}
    return write(root, files | {f"masks/{n}.{suffix}": mask for n, mask in enumerate(masks)})


def labels_of(dataset):
    """The ids of the background and the two boxes, in each mask."""
    return [[int(sample.read_labels()[place]) for place in ((0, 0), (10, 10), (20, 40))] for sample in slices(dataset)]


def test_a_colour_has_one_id_though_the_masks_have_different_colours(tmp_path):
    dataset = opened(dataset_of(tmp_path, marked(BLACK, RED, RED), marked(BLACK, BLUE, RED), marked(GREEN, BLUE, BLUE)))
    assert labels_of(dataset) == [[0, 3, 3], [0, 1, 3], [2, 1, 1]]
    assert [one.colour for one in dataset.classes] == [BLACK, BLUE, GREEN, RED]


def test_255_is_void_in_every_mask_if_it_is_in_one(tmp_path):
    dataset, warnings = checked(dataset_of(tmp_path, marked(0, 1, 255), marked(0, 2, 1), marked(0, 255, 255)))
    assert labels_of(dataset) == [[0, 1, IGNORE], [0, 2, 1], [0, IGNORE, IGNORE]]
    assert "in 2 of 3 masks" in warnings["void"]
    assert "void" not in checked(tmp_path, ignore=255)[1]


def test_masks_that_mark_with_1_and_with_255_are_refused_until_that_is_explained(tmp_path):
    assert "None has both" in refusal(dataset_of(tmp_path, BINARY, WHITE))
    assert_labels(opened(tmp_path, classes={"background": 0, "object": [1, 255]}), BINARY)


@pytest.mark.parametrize(
    ("mask", "options", "ids", "called"),
    [
        (WHITE, {}, [0, 1, 1], "background object"),
        (WHITE, {"classes": ["crack"]}, [0, 1, 1], "background crack"),
        (WHITE, {"classes": ["road", "crack"]}, [0, 1, 1], "road crack"),
        (WHITE, {"classes": {"crack": 0, "road": 255}}, [0, 255, 255], "crack road"),
        (marked(0, 128, 255), {"classes": ["a", "b", "c"]}, [0, 128, 255], "a b c"),
        (marked(0, 3, 11), {"classes": ["sky=0", "road=3"], "ignore": 11}, [0, 3, IGNORE], "sky road"),
        (IDS, {"classes": ["sky", "road", "car"], "ignore": "Road"}, [0, IGNORE, 2], "sky car"),
        (IDS, {"classes": ["road", "car"], "ignore": 0}, [IGNORE, 1, 2], "road car"),
        (IDS, {"classes": {"road": 1, "car": 2}}, [0, 1, 2], "background road car"),
        (IDS, {"mask_values": "objects"}, [0, 1, 1], "background object"),
        (marked(0, 300, 10_000, dtype=np.uint16), {"classes": ["a", "b", "c"]}, [0, 300, 10_000], "a b c"),
        (
            marked(BLACK, RED, GREEN),
            {"classes": {"soil": "#000000", "weed": "#FF0000", "crop": "#00ff00"}},
            [0, 1, 2],
            "soil weed crop",
        ),
        (
            marked(BLACK, RED, GREEN),
            {"classes": {"weed": "#ff0000", "crop": "#00ff00"}},
            [0, 1, 2],
            "background weed crop",
        ),
        (marked(BLACK, RED, GREEN), {"ignore": "#00ff00"}, [0, 1, IGNORE], "background #ff0000"),
        (marked(BLACK, (128, 0, 0), (224, 224, 192)), {"classes": ["bg", "plane"]}, [0, 1, IGNORE], "bg plane"),
        (np.dstack([IDS] * 3), {"classes": ["a", "b", "c"]}, [0, 1, 2], "a b c"),
    ],
)
def test_classes_and_ignore_say_what_values_mean(tmp_path, mask, options, ids, called):
    dataset = opened(dataset_of(tmp_path, mask), **options)
    assert (labels_of(dataset)[0], " ".join(names(dataset).values())) == (ids, called)


def test_a_value_that_is_not_in_classes_is_named_with_its_file(tmp_path):
    message = refusal(dataset_of(tmp_path, BINARY, IDS), classes=["sky", "road"])
    assert "1.png has the value 2, which is not in classes (sky, road)" in message and "ignore=2" in message


def test_a_colour_that_is_not_in_classes_is_named(tmp_path):
    dataset_of(tmp_path, marked(BLACK, RED, GREEN))
    assert "the colour #00ff00, which is not in classes" in refusal(tmp_path, classes={"weed": "#ff0000"})
    assert "does not say which colour is which class" in refusal(tmp_path, classes=["soil", "weed", "crop"])


def test_a_misspelt_name_is_refused_with_the_likely_one(tmp_path):
    write(tmp_path, {"{}.png": PHOTO, "1.json": labelme("Cat ", "horse"), "2.json": labelme("cat", "hores")})
    message = refusal(tmp_path, classes=["cat", "horse"])
    assert '2.json has the class "hores"' in message and 'Did you mean "horse"' in message


def test_hundreds_of_flat_colours_are_objects_or_a_mistake(tmp_path):
    mask = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    mask[:4] = 0
    assert slices(opened(dataset_of(tmp_path, mask)))[0].counts.objects == 176
    mask[:, ::4] = mask[::4] = mask[:, 2::4] = 0
    message = refusal(dataset_of(tmp_path, mask))
    assert "177 colours" in message and "mask_values=objects" in message
    assert len(opened(tmp_path, mask_values="classes").classes) == 177


def test_a_photo_in_place_of_a_mask_is_refused(tmp_path):
    assert "shades and no distinct flat colours" in refusal(dataset_of(tmp_path, IDS, photo(0)))


def test_palettes_that_an_optimiser_renumbered_go_by_colour(tmp_path):
    masks = with_palette(IDS, [BLACK, RED, GREEN]), with_palette(marked(2, 0, 1), [RED, GREEN, BLACK])
    assert labels_of(opened(dataset_of(tmp_path, *masks))) == [[0, 2, 1]] * 2


def test_float_masks_with_rounding_errors_and_no_data(tmp_path):
    mask = marked(0, 1.99999, np.nan, dtype=np.float32)
    assert labels_of(opened(dataset_of(tmp_path, mask, suffix="tif")))[0] == [0, 2, IGNORE]


def test_a_faint_layer_is_a_class_beside_an_opaque_one(tmp_path):
    mask = marked((0, 0, 0, 0), (*GREEN, 80), (*RED, 255))
    assert_labels(opened(dataset_of(tmp_path, mask, marked((0, 0, 0, 0), (*GREEN, 255), (*RED, 255)))), IDS)


def test_jpeg_colours_join_across_files_and_count_as_finetune_counts(tmp_path):
    large = [Image.fromarray(marked(BLACK, *pair)) for pair in ((GREEN, RED), (RED, RED))]
    dataset, warnings = checked(dataset_of(tmp_path, *large, suffix="jpg"))
    assert labels_of(dataset) == [[0, 1, 2], [0, 2, 2]] and "blurred-masks" in warnings
    assert [sample.counts.objects for sample in slices(dataset)] == [2, 1]


def test_an_ignore_that_matches_nothing_is_noticed(tmp_path):
    assert "ignore has 12" in checked(dataset_of(tmp_path, IDS), ignore=12)[1]["ignore"]


def test_colours_take_the_ids_of_a_model_that_knows_them(tmp_path):
    known = [Class(0, "background", BLACK), Class(1, "crop", GREEN), Class(2, "weed", RED)]
    assert labels_of(opened(dataset_of(tmp_path, marked(BLACK, RED, RED)), known=known))[0] == [0, 2, 2]


greys = st.integers(0, 255).map(grey)
colours = st.tuples(*[st.sampled_from([0, 128, 200])] * 3).map(
    lambda c: grey(c[0]) if len(set(c)) == 1 else Marking(colour=c)
)


@settings(max_examples=150)
@given(
    st.lists(st.sets(greys, min_size=1, max_size=5), min_size=1) | st.lists(st.sets(colours, min_size=1), min_size=1)
)
def test_distinct_shades_never_share_a_class_whatever_the_order_of_the_files(masks):
    files = [(Path(f"{place}.png"), dict.fromkeys(shades, 100)) for place, shades in enumerate(masks)]
    mapping = map_classes(files, None)
    ids = [mapping.ids[shade] for shade in set().union(*masks) if mapping.ids[shade] != IGNORE]
    assert len(set(ids)) == len(ids) and set(ids) <= {one.id for one in mapping.classes}
    assert map_classes(files[::-1], None).ids == mapping.ids


@pytest.mark.parametrize("options", [{}, {"classes": "background,crack"}, {"mask_values": "objects"}])
@pytest.mark.parametrize("stray", ["a patch in one mask", "a pixel in each"])
def test_a_stray_value_in_black_and_white_masks_does_not_unlabel_the_objects(tmp_path, stray, options):
    masks = [marked(0, 255, 255) for _ in range(4)]
    for mask in masks[:1] if stray == "a patch in one mask" else masks:
        mask[-3 if stray == "a patch in one mask" else -1 :, -5 if stray == "a patch in one mask" else -1 :] = 1
    assert "255 could be the object, or unlabelled" in refusal(dataset_of(tmp_path, *masks), **options)
    assert labels_of(opened(tmp_path, ignore=1, **options)) == [[0, 1, 1]] * 4
