import numpy as np
import pytest
import tifffile
from PIL import Image

from segtui.data.rasters import open_raster
from segtui.errors import InputError
from segtui.metrics.objects import ObjectCounts
from segtui.review.colours import ERROR_COLOURS
from segtui.review.errors import Kind
from segtui.review.index import read_review
from segtui.review.layers import LAYERS, draw_layers
from segtui.review.object_errors import errors_of
from segtui.review.object_layers import unlike
from segtui.review.planes import planes_through
from segtui.review.writer import ReviewWriter
from tests.review.objects import SHAPE, add_stack, boxes, cells, reviewed, scene
from tests.review.volumes import CLASSES, stored


def errors_in(folder, true, found, class_id=None, **options):
    review = reviewed(folder, folder, {"a": (true, found)}, **options)
    return errors_of(review, review.images[0], class_id)


def kind_at(errors, point):
    return errors.kinds(*errors.maps.sample(np.array(point[:1]), np.array(point[1:]))).item()


def drawn(errors, scale):
    """A function from a layer and a point of the image to its colour."""
    photo = Image.new("RGB", (int(SHAPE[1] * scale), int(SHAPE[0] * scale)), (90, 90, 90))
    pictures = dict(zip(LAYERS, draw_layers(errors, photo, (0, 0, *SHAPE), LAYERS), strict=True))
    return lambda layer, row, column: np.array(pictures[layer].getpixel((int(column * scale), int(row * scale))))


@pytest.mark.parametrize("seed", range(8))
def test_counts_are_those_of_the_scores_for_overlapping_objects_crowds_and_ignored_pixels(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers([1, 2, 2, 5, 5], [3, 80, 120, 35, 35], (40, 5))
    moved = np.abs(
        rows[:30] + rng.integers(-3, 4, (30, 5)) * [0, 1, 1, 1, 1] + (rng.random((30, 1)) < 0.2) * [1, 0, 0, 0, 0]
    )
    true, found = boxes(*rows[5:], crowd=rng.random(35) < 0.1), boxes(*np.minimum(moved, [2, 999, 999, 999, 999]))
    ignored = np.arange(160) > 120
    errors, scored = (
        errors_in(tmp_path, true, found, ignored=ignored),
        ObjectCounts.of(true, found, -ignored.astype(int) + np.zeros(SHAPE, int)),
    )
    counts = errors.counts()
    assert [counts[kind] for kind in ERROR_COLOURS] == [
        scored.missed,
        scored.false,
        scored.merged,
        scored.split,
        scored.wrong_class,
    ]
    assert errors.entry.tally.counts == scored.by_class


def test_each_wrong_object_is_one_patch_largest_first(tmp_path):
    errors = errors_in(tmp_path, *scene())
    assert [(patch.kind, patch.box) for patch in errors.patches()] == [
        (Kind.MERGED, (35, 5, 20, 40)),
        (Kind.SPLIT, (5, 60, 20, 30)),
        (Kind.MISSED, (70, 70, 20, 20)),
        (Kind.WRONG, (5, 100, 15, 20)),
        (Kind.FALSE, (90, 10, 10, 10)),
    ]
    assert all(kind_at(errors, patch.point) == patch.kind for patch in errors.patches())
    assert [patch.text for patch in errors_in(tmp_path, *scene(), class_id=2).patches()] == []


def test_a_missed_wall_leaves_its_window_showing_and_is_pointed_at_beside_it(tmp_path):
    window = (1, 40, 40, 20, 20)
    errors = errors_in(tmp_path, boxes((2, 20, 20, 60, 60), window), boxes(window))
    (patch,) = errors.patches()
    assert (kind_at(errors, patch.point), kind_at(errors, (50, 50))) == (Kind.MISSED, Kind.FOUND)


@pytest.mark.parametrize(("true", "found", "kinds"), [(0, 0, []), (1, 0, [Kind.MISSED]), (0, 1, [Kind.FALSE])])
def test_an_image_may_have_no_objects(tmp_path, true, found, kinds):
    errors = errors_in(tmp_path, *(boxes(*[(1, 5, 5, 9, 9)] * count) for count in (true, found)))
    assert [patch.kind for patch in errors.patches()] == kinds
    assert np.ptp(drawn(errors, 0.25)("errors", 60, 60)) == 0


@pytest.mark.parametrize("scale", [0.1, 2])
@pytest.mark.parametrize("class_id", [None, 1])
def test_touching_objects_look_unlike_even_two_blocks_wide(tmp_path, scale, class_id):
    colour = drawn(errors_in(tmp_path, *scene(), class_id), scale)

    def apart(layer, row):
        return np.abs(colour(layer, row, 12) - colour(layer, row, 35)).max()

    assert (
        min(apart("truth", 15), apart("prediction", 15), apart("errors", 15), apart("truth", 45), apart("errors", 45))
        > 15
    )
    assert apart("prediction", 45) == 0
    hue = colour("errors", 45, 15)
    assert np.corrcoef(hue, ERROR_COLOURS[Kind.MERGED])[0, 1] > 0.99


def test_no_object_of_a_dense_field_has_the_shade_of_a_neighbour():
    numbers = np.arange(1, 40_001).reshape(200, 200)
    zeros = np.zeros(numbers.size + 1, int)
    shades = unlike(numbers, zeros, 4, zeros)[numbers]
    assert np.diff(shades, axis=0).all() and np.diff(shades, axis=1).all()


def test_the_classes_of_pixels_are_kept_too(tmp_path):
    true, found = scene()
    pixels = reviewed(tmp_path, tmp_path, {"a": (true, found)}).by_pixel
    (entry,) = pixels.images
    maps = errors_of(pixels, entry).maps.sample(*map(np.arange, SHAPE))
    np.testing.assert_array_equal(maps, [true.class_map(), found.class_map()])
    assert (pixels.score_name_of(entry), entry.score) == ("mIoU", pytest.approx(np.mean(entry.ious, axis=0)[1]))


def test_a_damaged_table_of_objects_is_named(tmp_path):
    errors = errors_in(tmp_path, *scene())
    (errors.review.folder / errors.review.pack).write_bytes(bytes(99_999))
    with pytest.raises(InputError, match="are damaged"):
        errors.patches()


def stack_review(folder, *stack, **options):
    with ReviewWriter(folder, CLASSES, score_name="F1") as writer:
        add_stack(writer, *stack, **options)
    review = read_review(folder)
    return review, review.images[0]


@pytest.mark.parametrize("orientation", ["RAS", "PIL"])
def test_an_object_of_a_volume_counts_once_and_is_found_in_every_plane(tmp_path, orientation):
    review, entry = stack_review(tmp_path, *stored(tmp_path / "a.nii", cells(), orientation))
    assert (entry.tally.totals(), entry.score) == ((2, 4, 2), pytest.approx(2 / 3))
    for plane in planes_through(entry):
        errors = errors_of(review, entry, None, plane)
        assert (errors.counts()[Kind.MERGED], errors.counts()[Kind.MISSED]) == (2, 1)
        kinds = [kind_at(errors_of(review, entry, None, plane.at(one.position)), one.point) for one in errors.patches()]
        assert kinds == [Kind.MERGED, Kind.MISSED]


def test_slices_stand_alone_for_a_flat_model_and_absent_ones_are_not_scored(tmp_path):
    stack = stored(tmp_path / "a.nii", cells())
    assert stack_review(tmp_path, *stack, numbered=False)[1].tally.totals() == (10, 12, 10)
    assert stack_review(tmp_path, *stack, indices=[4, 6])[1].tally.totals() == (1, 2, 1)


def test_each_time_of_a_series_of_volumes_has_its_own_objects(tmp_path):
    values, true, found = (np.stack([each.T] * 2) for each in cells())
    tifffile.imwrite(tmp_path / "a.tif", values.astype(np.uint16), imagej=True, metadata={"axes": "TZYX"})
    review, entry = stack_review(
        tmp_path, open_raster(tmp_path / "a.tif"), *(each.reshape(16, 30, 40) for each in (true, found))
    )
    patches = errors_of(review, entry, None, planes_through(entry)[0]).patches()
    assert (entry.tally.totals(), [patch.position // 8 for patch in patches]) == ((4, 8, 4), [0, 1, 0, 1])
