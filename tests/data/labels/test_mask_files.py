import nibabel
import numpy as np
import pytest
import tifffile

from segtui.data.classes import IGNORE
from tests.data.made import (
    BINARY,
    HEIGHT,
    IDS,
    PHOTO,
    WHITE,
    WIDTH,
    assert_labels,
    checked,
    labelme,
    marked,
    names,
    opened,
    refusal,
    slices,
    write,
)

IMAGEJ, OME = {"imagej": True}, {"ome": True}
PAGES = {"photometric": "minisblack"}


def tiff(path, pixels, **how):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, pixels, **how)


def nifti(path, stack, affine, dtype=None):
    path.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(stack.swapaxes(0, 2), affine, dtype=dtype), path)


def noise(*planes, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*planes, HEIGHT, WIDTH), np.uint8)


def planes_of(ids, values, top=255):
    return np.stack([(ids == value) * top for value in values]).astype(np.uint8)


def placed(spacing=(1, 1, 2), origin=(-90, 20, 5)):
    return nibabel.affines.from_matvec(np.diag(spacing).astype(float), origin)


@pytest.mark.parametrize("planes", [(2,), (3,), (4,), (10,), (2, 5)])
@pytest.mark.parametrize("how", [IMAGEJ, OME | PAGES])
@pytest.mark.parametrize(("stored", "ids"), [(IDS, IDS), (WHITE, BINARY)])
def test_a_stack_that_tifffile_called_channels_is_slices_when_its_mask_has_as_many(tmp_path, planes, how, stored, ids):
    tiff(tmp_path / "images/a.tif", noise(*planes), **how)
    tiff(tmp_path / "masks/a.tif", np.broadcast_to(stored, (*planes, HEIGHT, WIDTH)), **how)
    dataset = opened(tmp_path)
    assert np.array_equal(
        [one.read_raw()[..., 0] for one in slices(dataset)], noise(*planes).reshape(-1, HEIGHT, WIDTH)
    )
    assert_labels(dataset, ids)


def test_channels_stay_bands_beside_a_mask_for_each_slice(tmp_path):
    tiff(tmp_path / "images/a.tif", noise(5, 2), **IMAGEJ)
    tiff(tmp_path / "masks/a.tif", np.stack([IDS] * 5), **IMAGEJ)
    assert [one.raster.bands for one in slices(opened(tmp_path))] == [2] * 5


def test_channels_that_a_person_set_up_are_never_slices(tmp_path):
    tiff(tmp_path / "images/a.tif", noise(2), **IMAGEJ, metadata={"mode": "composite"})
    tiff(tmp_path / "masks/a.tif", np.stack([WHITE] * 2), **IMAGEJ)
    assert "they overlap" in refusal(tmp_path)


def test_time_and_depth_must_be_in_the_same_order(tmp_path):
    tiff(tmp_path / "images/a.tif", noise(2, 5), **PAGES, metadata={"axes": "TZYX"})
    tiff(tmp_path / "masks/a.tif", np.broadcast_to(IDS, (5, 2, HEIGHT, WIDTH)), **PAGES, metadata={"axes": "ZTYX"})
    assert "the axes Z=5 T=2 against T=2 Z=5" in refusal(tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("top", [1, 255])
@pytest.mark.parametrize("values", [(1, 2), (0, 1, 2), (1, 2, 3, 4), (0, 1, 2, 3), (1, 2, 3, 4, 5)])
@pytest.mark.parametrize("how", [IMAGEJ, OME | PAGES, PAGES, PAGES | {"planarconfig": "separate"}, {}, "bands last"])
def test_a_plane_for_each_class_with_or_without_one_for_the_background(tmp_path, how, values, top):
    planes = planes_of(IDS, values, top)
    write(tmp_path, {"images/a.png": PHOTO})
    tiff(
        tmp_path / "masks/a.tif",
        *([np.dstack(planes)] if how == "bands last" else [planes]),
        **({} if how == "bands last" else how),
    )
    if len(values) == 3 and top == 255 and how not in (IMAGEJ, OME | PAGES, PAGES):  # red, green and blue
        assert {one.colour for one in opened(tmp_path).classes} == {(255, 0, 0), (0, 255, 0), (0, 0, 255)}
    else:
        assert_labels(opened(tmp_path), IDS)


def test_planes_are_numbered_alike_when_one_split_has_no_background(tmp_path):
    ids = {"train": IDS, "val": IDS.clip(1)}
    for split, own in ids.items():
        write(tmp_path, {f"{split}/images/{split}.png": PHOTO})
        tiff(tmp_path / f"{split}/masks/{split}.tif", planes_of(own, (1, 2)), **IMAGEJ)
    dataset = opened(tmp_path)
    assert all(np.array_equal(slices(dataset, split)[0].read_labels(), own) for split, own in ids.items())


def test_a_volume_with_a_plane_for_each_class(tmp_path):
    nifti(tmp_path / "images/a.nii", noise(3), placed())
    nifti(tmp_path / "masks/a.nii", np.stack([np.dstack(planes_of(IDS, (0, 1, 2), 1))] * 3), placed())
    assert_labels(opened(tmp_path), IDS)


@pytest.mark.parametrize("planes", [[WHITE, WHITE], [WHITE, *planes_of(IDS, (1, 2))], [IDS, IDS * 0, IDS * 0, IDS * 0]])
def test_planes_that_overlap_or_hold_several_values_are_refused(tmp_path, planes):
    write(tmp_path, {"images/a.png": PHOTO})
    tiff(tmp_path / "masks/a.tif", np.stack(planes), **IMAGEJ)
    assert "not one for each class" in refusal(tmp_path)


def test_as_many_classes_as_channels(tmp_path):
    tiff(tmp_path / "images/a.tif", noise(3), **IMAGEJ)
    tiff(tmp_path / "masks/a.tif", planes_of(IDS, (0, 1, 2)), **IMAGEJ)
    assert_labels(opened(tmp_path), IDS)
    tiff(tmp_path / "masks/a.tif", planes_of(IDS, (1, 2, 3)), **IMAGEJ)
    assert "could be one for each class" in refusal(tmp_path)


def series(path, images):
    path.parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path, ome=True) as writer:
        for pixels in images:
            writer.write(pixels, **PAGES)


@pytest.mark.parametrize("save", [series, lambda path, masks: tiff(path, np.stack(masks), **PAGES)])
def test_each_series_is_a_case_with_its_own_mask(tmp_path, save):
    images, masks = [noise(2, seed=seed) for seed in range(3)], [np.roll(IDS, shift) for shift in range(3)]
    series(tmp_path / "images/a.tif", images)
    save(tmp_path / "masks/a.tif", masks)
    found = slices(opened(tmp_path))
    assert len({one.name for one in found}) == len({one.digest for one in found}) == 3
    assert np.array_equal([one.read_raw().transpose(2, 0, 1) for one in found], images)
    assert np.array_equal([one.read_labels() for one in found], masks)


@pytest.mark.parametrize("labels", [{"masks/a.png": IDS}, {"images/a.json": labelme("cat", image="a.tif")}])
def test_labels_of_one_image_are_refused_for_several_series(tmp_path, labels):
    series(write(tmp_path, labels) / "images/a.tif", [noise(2)] * 3)
    assert "has 3 series" in refusal(tmp_path)


def with_no_data(root, value, **masks):
    for name, mask in masks.items():
        write(root, {f"images/{name}.png": PHOTO})
        tiff(root / f"masks/{name}.tif", mask, extratags=[(42113, "s", 0, str(value))])
    return root


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(15, np.uint8), (255, np.uint8), (9999, np.int16), *((n, np.float32) for n in (-9999, -999.9, 9.96921e36))],
)
def test_a_masks_no_data_is_ignored(tmp_path, value, dtype):
    dataset, warnings = checked(with_no_data(tmp_path, value, a=marked(0, 1, value, dtype=dtype)))
    assert_labels(dataset, marked(0, 1, IGNORE, dtype=np.int16))
    assert not warnings.keys() & {"void", "no-data", "ignore"}


@pytest.mark.parametrize(("value", "mask", "ids"), [(0, IDS, IDS), (255, WHITE, BINARY)])
def test_no_data_takes_neither_the_background_nor_the_only_object(tmp_path, value, mask, ids):
    dataset, warnings = checked(with_no_data(tmp_path, value, a=mask))
    assert_labels(dataset, ids)
    assert f"ignore={value}" in warnings["no-data"]


def test_a_no_data_value_that_is_named_or_not_declared_everywhere(tmp_path):
    with_no_data(tmp_path, 2, a=IDS)
    assert names(opened(tmp_path, classes=["land", "sea", "cloud"]))[2] == "cloud"
    assert "Set ignore=2" in refusal(with_no_data(tmp_path, 7, b=IDS))
    assert list(names(opened(tmp_path, ignore=[2]))) == [0, 1]


@pytest.mark.parametrize(
    ("affine", "difference"),
    [
        (placed(origin=(-90.01, 20, 5)), None),
        (np.eye(4), None),
        (None, None),
        (placed(origin=(-90, 20, 7)), "the origin (-90, 20, 7) against (-90, 20, 5)"),
        (placed(spacing=(1.02, 1, 2)), "the spacing (1.02, 1, 2) against (1, 1, 2)"),
        (placed(spacing=(-1, 1, 2)), "the orientation LAS against RAS"),
        (placed() @ nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1)), "axes that are turned"),
    ],
)
def test_a_mask_must_lie_on_its_images_grid_unless_it_has_no_place_of_its_own(tmp_path, affine, difference):
    nifti(tmp_path / "images/a.nii.gz", noise(3), placed())
    nifti(tmp_path / "masks/a.nii.gz", np.stack([IDS] * 3), affine)
    if difference:
        assert difference in refusal(tmp_path)
    else:
        assert_labels(opened(tmp_path), IDS)


@pytest.mark.parametrize("values", [(0, 1, 4), (0, 1, 117)])
def test_class_ids_that_nibabel_scaled_into_8_bits(tmp_path, values):
    nifti(tmp_path / "images/a.nii", noise(3), placed())
    nifti(tmp_path / "masks/a.nii", np.stack([marked(*values, dtype=float)] * 3), placed(), np.uint8)
    assert_labels(opened(tmp_path), marked(*values))


def test_scaled_fractions_are_still_refused(tmp_path):
    nifti(tmp_path / "images/a.nii", noise(3), placed())
    nifti(tmp_path / "masks/a.nii", np.stack([marked(0, 1.5, 4, dtype=float)] * 3), placed(), np.uint8)
    assert "holds fractions" in refusal(tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_four_planes_that_tifffile_called_rgba_are_colours_only_if_none_is_hidden(tmp_path):
    write(tmp_path, {"images/a.png": PHOTO, "masks/a.tif": np.stack([WHITE, IDS * 0, IDS * 0, WHITE])})
    assert_labels(opened(tmp_path), BINARY)
    write(tmp_path, {"masks/a.tif": np.stack([WHITE, *planes_of(IDS, (1, 3, 2))])})
    assert "they overlap" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("mask", "how", "ids"),
    [
        (IDS > 0, {}, BINARY),
        (WHITE, {"photometric": "miniswhite", "software": False, "description": "ImageJ=1.54f\n"}, BINARY),
        (IDS, {"photometric": "miniswhite"}, IDS),
        (IDS == 0, {"photometric": "miniswhite", "software": "a scanner"}, BINARY),
    ],
)
def test_a_tiff_that_shows_0_as_white_goes_by_its_values_unless_it_is_a_scan(tmp_path, mask, how, ids):
    tiff(write(tmp_path, {"images/a.png": PHOTO}) / "masks/a.tif", mask, **how)
    assert_labels(opened(tmp_path), ids)


def test_tiles_that_a_sparse_mask_leaves_out_have_no_data(tmp_path):
    ids = np.where(np.arange(WIDTH) < 48, IDS.astype(np.int16), IGNORE)
    tiles = (None if x == 48 else IDS[y : y + 16, x : x + 16] for y in (0, 16, 32) for x in (0, 16, 32, 48))
    how = {"shape": IDS.shape, "dtype": np.uint8, "tile": (16, 16), "extratags": [(42113, "s", 0, "9")]}
    tiff(write(tmp_path, {"images/a.png": PHOTO}) / "masks/a.tif", tiles, compression="zlib", **how)
    assert_labels(opened(tmp_path), ids)


def test_a_flat_mask_lies_on_its_slice_wherever_that_is_along_z(tmp_path):
    nifti(tmp_path / "images/a.nii", noise(1), placed())
    (tmp_path / "masks").mkdir()
    nibabel.save(nibabel.Nifti1Image(IDS.T, placed(origin=(-90, 20, 0))), tmp_path / "masks/a.nii")
    assert_labels(opened(tmp_path), IDS)
