import itertools
import json

import numpy as np
import pytest
import tifffile

from segtui.data.classes import IGNORE, Class
from segtui.data.rasters import open_raster
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from segtui.review import maps, scan
from segtui.review.errors import ERRORS, Errors, Kind
from segtui.review.files import index_file
from segtui.review.index import read_review
from segtui.review.originals import Originals
from segtui.review.photo import Photo
from segtui.review.planes import planes_through, position_text
from segtui.review.scan import Contrast
from segtui.review.worst_slice import errors_along, worst_voxel
from tests import scans
from tests.review.volumes import patient, reviewed, stored

ORIENTATIONS = [
    "".join(order) for sides in itertools.product("RL", "AP", "SI") for order in itertools.permutations(sides)
]


def labels(review, entry, plane):
    return Errors(review, entry, None, plane).maps.sample(*map(np.arange, plane.shape))


def test_a_case_is_one_entry_with_its_mean_dice_and_opens_where_most_is_wrong(tmp_path):
    review, entry = reviewed(tmp_path, *stored(tmp_path / "a.nii", patient()))
    liver = 2 * 516 / (576 + 516)
    assert entry.score == pytest.approx(liver / 2)
    assert review.worst_classes(entry) == [(2, 0), (1, pytest.approx(liver, abs=1e-4))]
    assert (entry.volume.worst[0], worst_voxel(review, entry, 2)[0]) == (5, 1)
    slices, rows, columns = (each[:, Kind.MISSED] for each in errors_along(review, entry, None, ERRORS))
    assert (slices.tolist(), rows[16], columns[30], rows.sum()) == ([0, 4, 0, 0, 0, 60, 0, 0], 6, 10, 64)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_every_storage_order_gives_the_planes_that_a_radiologist_expects(tmp_path, monkeypatch, orientation):
    monkeypatch.setattr(scan, "SLAB_BYTES", 3000)
    monkeypatch.setattr(maps, "BAND_PIXELS", 100)
    arrays = patient()
    review, entry = reviewed(tmp_path, *stored(tmp_path / "a.nii", arrays, orientation))
    planes, own = planes_through(entry), Originals(review.intensity).scan(entry)
    assert [(each.name, each.sides, each.pixel_size) for each in planes] == [
        *(("axial", "APRL", (1.5, 1.5)), ("coronal", "SIRL", (10, 1.5)), ("sagittal", "SIAP", (10, 1.5)))
    ]
    for plane, cut in zip(planes, (np.s_[:, :, 5], np.s_[:, 20], np.s_[32]), strict=True):
        seen = own.values(plane, (0, 0, *plane.shape))[..., 0], *labels(review, entry, plane)
        np.testing.assert_array_equal(seen, [each[cut].T[::-1, ::-1] for each in arrays])
        assert plane.voxel(plane.pixel(entry.volume.worst)) == entry.volume.worst


def test_thick_slices_come_first_on_whichever_axis_they_lie(tmp_path):
    _, entry = reviewed(tmp_path, *stored(tmp_path / "a.nii", patient(), spacing=(6, 1, 1)))
    assert planes_through(entry)[0].name == "sagittal"


def test_a_window_acts_on_the_files_own_values(tmp_path):
    review, entry = reviewed(tmp_path, *stored(tmp_path / "a.nii", patient()))
    plane, originals = planes_through(entry)[0], Originals(review.intensity)
    lung = Photo(review, entry, originals, plane, Contrast(scan.CT_WINDOWS["lung"], in_hu=True))
    usual = Photo(review, entry, originals, plane)
    assert (usual.shown().levels, usual.value_at(29, 30)) == ((400, 40), "-605 HU")
    assert [each.crop((0, 0, 30, 40), (40, 30)).getpixel((30, 29))[0] for each in (usual, lung)] == [0, 127]


def test_each_sequence_of_a_scan_is_grey_in_a_window_of_its_own(tmp_path):
    values, *masks = patient()
    volume = stored(tmp_path / "a.nii", [np.stack([values, values * 2, values * 3], 3), *masks])
    intensity = Intensity((0, 1, 2), (-1000, -2000, -3000), (1000, 2000, 3000), 3, deep=True)
    review, entry = reviewed(tmp_path, *volume, intensity=intensity)
    second = Photo(review, entry, Originals(review.intensity), planes_through(entry)[0], Contrast(band=1))
    assert (second.shown().band, second.shown().levels, second.value_at(29, 30)) == ("band 2", (4000, 0), "value -1210")
    assert second.crop((0, 0, 30, 40), (40, 30)).getpixel((30, 29)) == (50, 50, 50)


@pytest.mark.parametrize(
    ("axes", "shape", "names"),
    [("ZYX", (8,), ["XY 5", "XZ 16", "YZ 33"]), ("TYX", (8,), ["T 5"]), ("TZYX", (2, 4), ["T 1 Z 1"])],
)
def test_a_stack_is_shown_as_stored_and_time_has_no_other_planes(tmp_path, axes, shape, names):
    values, truth, predicted = (each.T for each in patient())
    tifffile.imwrite(tmp_path / "a.tif", values.reshape(*shape, 30, 40), imagej=True, metadata={"axes": axes})
    review, entry = reviewed(tmp_path, open_raster(tmp_path / "a.tif"), truth, predicted)
    planes = planes_through(entry, (5, 16, 33))
    assert [position_text(entry.volume, each) for each in planes] == names and not planes[0].sides
    np.testing.assert_array_equal(labels(review, entry, planes[0]), [truth[5], predicted[5]])


def test_regions_are_scored_and_shown_as_unions(tmp_path):
    values, truth, _ = patient()
    classes = [Class(0, "background", (0, 0, 0)), Class(1, "rim", (9, 0, 0), ("whole",))]
    classes.append(Class(2, "core", (0, 9, 0), ("whole", "core")))
    volume = stored(tmp_path / "a.nii", [values, truth, truth.clip(0, 1)])
    review, entry = reviewed(tmp_path, *volume, classes=classes)
    scores = {review.classes[each].name: score for each, score in review.worst_classes(entry)}
    assert (scores, entry.score) == ({"core": 0, "whole": 1}, 0.5)
    assert [errors_along(review, entry, each, ERRORS)[0].sum() for each in (2, 3)] == [4, 0]


def test_slices_that_were_left_out_are_not_scored_and_a_right_case_opens_at_its_labels(tmp_path):
    review, entry = reviewed(tmp_path, *stored(tmp_path / "a.nii", patient()), indices=[0, 2, 3, 7])
    assert (entry.score, entry.volume.worst[0]) == (1, 3)
    assert (labels(review, entry, planes_through(entry)[0].at(5))[0] == IGNORE).all()


def test_without_the_file_the_worst_slice_has_a_copy_and_every_plane_its_masks(tmp_path):
    review, entry = reviewed(tmp_path, *stored(tmp_path / "a.nii", patient()))
    axial, coronal, _ = planes_through(entry)
    real = Photo(review, entry, Originals(review.intensity), axial).crop((0, 0, 30, 40), (40, 30))
    (tmp_path / "a.nii").unlink()
    copy = Photo(review, entry, Originals(review.intensity), axial)
    assert np.abs(np.subtract(copy.crop((0, 0, 30, 40), (40, 30)), real, dtype=int)).max() < 12
    assert "JPEG copy of the worst slice" in copy.remark and copy.shown() is None
    assert Errors(review, entry, None, coronal).counts()[Kind.MISSED] == 6


@pytest.mark.parametrize("change", [{"towards": "RRR"}, {"axes": [["Z", 7]]}, {"worst": [0, 99, 0]}, {"axes": []}])
def test_a_damaged_volume_is_named(tmp_path, change):
    reviewed(tmp_path, *stored(tmp_path / "a.nii", patient()))
    index = json.loads(index_file(tmp_path).read_text())
    index["images"][0]["volume"] |= change
    index_file(tmp_path).write_text(json.dumps(index))
    with pytest.raises(InputError, match="damaged"):
        review = read_review(tmp_path)
        labels(review, review.images[0], planes_through(review.images[0])[0])


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "series"])
def test_every_format_of_scan_opens_again_in_its_planes(tmp_path, name):
    raster = open_raster(scans.save(tmp_path / name, scans.voxels(), scans.AXIAL))
    review, entry = reviewed(tmp_path, raster, scans.labels(), scans.labels().clip(0, 1))
    coronal = planes_through(entry)[1]
    values = Originals(review.intensity).scan(entry).values(coronal, (0, 0, *coronal.shape))
    np.testing.assert_array_equal(values[..., 0], scans.voxels()[::-1, coronal.position])
    assert coronal.pixel_size == pytest.approx((2.5, 0.7))
