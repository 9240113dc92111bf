import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.data.rasters import open_raster
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from tests.data.made import BINARY, HEIGHT, WHITE, WIDTH, assert_labels, opened, photo, refusal, slices, write

CUBE = np.random.default_rng(0).integers(0, 4000, (HEIGHT, WIDTH, 5)).astype(np.uint16)
PLANES = CUBE.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("stored", "how"),
    [
        (CUBE, {}),
        (CUBE, {"photometric": "minisblack", "planarconfig": "contig", "byteorder": ">"}),
        (CUBE, {"photometric": "minisblack", "planarconfig": "contig", "tile": (32, 48), "compression": "lzw"}),
        (PLANES, {"photometric": "minisblack", "planarconfig": "separate", "metadata": None}),
        (PLANES, {"photometric": "minisblack", "planarconfig": "separate", "compression": "zlib", "rowsperstrip": 7}),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (PLANES, {"ome": True, "metadata": {"axes": "CYX"}, "bigtiff": True}),
    ],
)
@settings(max_examples=15)
@given(window=st.tuples(st.integers(0, HEIGHT - 1), st.integers(0, WIDTH - 1), st.integers(1, 70), st.integers(1, 70)))
def test_any_window_of_a_tiff_of_many_bands_however_it_is_stored(tmp_path, stored, how, window):
    if not (path := tmp_path / "a.tif").exists():
        tifffile.imwrite(path, stored, **how)
    top, left, height, width = window
    assert np.array_equal(open_raster(path).read(0, window), CUBE[top : top + height, left : left + width])


def test_pages_that_were_appended_are_a_stack(tmp_path):
    for page in PLANES:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    raster = open_raster(tmp_path / "a.tif")
    assert (raster.slices, raster.bands) == (5, 1) and np.array_equal(raster.read(3)[..., 0], PLANES[3])


@pytest.mark.parametrize(("mask", "samples", "bands"), [(WHITE, 1, 5), (np.stack([WHITE] * 5), 5, 1)])
def test_the_mask_says_whether_planes_are_bands_or_slices(tmp_path, mask, samples, bands):
    dataset = opened(write(tmp_path, {"images/a.tif": PLANES, "masks/a.tif": mask}))
    assert (len(slices(dataset)), slices(dataset)[0].raster.bands) == (samples, bands)
    assert_labels(dataset, BINARY)


def test_nifti_is_scaled_as_its_header_says(tmp_path):
    volume = nibabel.Nifti1Image(PLANES.T.astype(np.int16), np.diag([0.5, 0.75, 3, 1]))
    volume.header.set_slope_inter(2, -1024)
    nibabel.save(volume, tmp_path / "a.nii.gz")
    raster = open_raster(tmp_path / "a.nii.gz")
    assert raster.geometry.voxel_size == (3, 0.75, 0.5)
    assert np.array_equal(raster.read(4)[..., 0], PLANES[4] * 2.0 - 1024)


def test_a_tiff_that_was_cut_short_is_named(tmp_path):
    path = write(tmp_path, {"images/a.tif": CUBE[..., 0], "masks/a.png": WHITE}) / "images/a.tif"
    path.write_bytes(path.read_bytes()[:2000])
    assert "a.tif is damaged" in refusal(tmp_path)


def test_a_hot_pixel_does_not_darken_its_image_and_a_dim_image_stays_dim(tmp_path):
    plain = photo(0)[..., 0].astype(np.uint16) * 4
    glint = plain.copy()
    glint[0, 0] = 65535
    for name, pixels in enumerate((plain, glint, plain // 2)):
        write(tmp_path, {f"images/{name}.png": pixels, f"masks/{name}.png": WHITE})
    dataset = opened(tmp_path, intensity="dataset")
    intensity = Intensity.from_json(dataset.intensity.to_json())
    means = [intensity.apply(sample.read_raw()).mean() for sample in slices(dataset)]
    assert means == pytest.approx([0.5, 0.5, 0.25], abs=0.04)


@pytest.mark.parametrize("nodata", [np.nan, -9999, np.finfo(np.float32).min])
def test_pixels_without_data_do_not_count_in_the_scale(tmp_path, nodata):
    pixels = np.where(BINARY, nodata, CUBE[..., 0] / 4000).astype(np.float32)
    write(tmp_path, {"masks/a.png": WHITE, "images/.keep": ""})
    tifffile.imwrite(tmp_path / "images/a.tif", pixels, extratags=[(42113, "s", 0, "-9999")])
    dataset = opened(tmp_path)
    assert (*dataset.intensity.low, *dataset.intensity.high) == pytest.approx((0, 1), abs=0.01)
    assert not dataset.intensity.apply(slices(dataset)[0].read_raw())[BINARY > 0].any()


def test_bands_are_chosen_from_one_and_in_order(tmp_path):
    write(tmp_path, {"images/a.tif": CUBE, "masks/a.png": WHITE})
    every, chosen = (opened(tmp_path, bands=bands).intensity for bands in (None, [4, 2]))
    assert np.array_equal(chosen.apply(CUBE), every.apply(CUBE)[..., [3, 1]])
    assert "band 6, but the images have 5" in refusal(tmp_path, bands=[6])
    with pytest.raises(InputError, match="has 3 bands, but the model learnt from images with 5"):
        chosen.apply(CUBE[..., :3])
