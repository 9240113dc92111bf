import nibabel
import numpy as np
import pytest

from segtui.data.classes import IGNORE
from segtui.data.dataset import hold_out
from tests.data.made import IDS, assert_labels, names, opened, photo, refusal, slices, write

LABELS = np.stack([IDS, IDS, np.zeros_like(IDS)])


def volume(name):
    return photo(name).transpose(2, 0, 1).astype(np.int16) * 8 - 1000


def cases(root, labels, **more):
    files = {"imagesTr/ct_{}_0000.nii.gz": volume, "labelsTr/ct_{}.nii.gz": LABELS, "dataset.json": {"labels": labels}}
    return write(root, files | more)


PLAIN = {"background": 0, "liver": 1, "tumour": 2}


@pytest.mark.parametrize(
    ("labels", "called"),
    [
        (PLAIN, "background liver tumour"),
        ({"0": "background", "2": "tumour", "1": "liver"}, "background liver tumour"),
        ({"background": "0", "liver": [1, 2], "tumour": [2]}, "background liver tumour"),
        ({"background": 0, "liver": 1, "ignore": 2}, "background liver"),
    ],
)
def test_labels_of_both_versions_with_regions_and_ignore(tmp_path, labels, called):
    dataset = opened(cases(tmp_path, labels))
    assert " ".join(names(dataset).values()) == called
    assert slices(dataset)[0].read_labels()[20, 40] == (IGNORE if "ignore" in labels else 2)


def test_channel_files_are_bands_and_volumes_stay_whole(tmp_path):
    dataset = opened(cases(tmp_path, PLAIN, **{"imagesTr/ct_{}_0001.nii.gz": volume}))
    assert [sample.name for sample in slices(dataset)[2:4]] == ["ct_1:2", "ct_2:0"]
    expected = [volume(f"imagesTr/ct_1_000{channel}.nii.gz")[1] for channel in (0, 1)]
    assert np.array_equal(slices(dataset)[1].read_raw(), np.dstack(expected))
    train, val = hold_out(dataset.train, 0.1, seed=0)
    assert len(val) == 1 and not {one.group for one in train} & {one.group for one in val}


def test_the_decathlon_keeps_its_channels_in_a_fourth_axis(tmp_path):
    files = {
        "imagesTr/BRATS_00{}.nii.gz": lambda name: np.stack([volume(name)] * 4, axis=3),
        "labelsTr/BRATS_00{}.nii.gz": np.stack([IDS] * 3),
    }
    dataset = opened(write(tmp_path, files), bands=[4, 1])
    assert (dataset.format, slices(dataset)[0].raster.bands, dataset.intensity.bands) == ("decathlon", 4, (3, 0))
    assert_labels(dataset, IDS)


@pytest.mark.parametrize(
    ("labels", "more", "message"),
    [
        ({"background": 0, "liver": 1}, {}, "has the value 2, which is not in"),
        ({"background": 0, "liver": 1, "tumour": 1}, {}, "have the same value"),
        ({"background": 0, "liver": "one"}, {}, '"liver" has no whole number'),
        ([], {}, 'no "labels" table'),
        (
            PLAIN,
            {"dataset.json": '{"labels": {"0": "background", "1": "liver", "1": "spleen", "2": "b"}}'},
            '"1" twice',
        ),
        (PLAIN, {"labelsTr/ct_1.nii.gz": LABELS[:2]}, "has 3 slices, but its labels"),
        (PLAIN, {"imagesTr/ct_3_0000.nii.gz": volume}, "ct_3_0000.nii.gz has no labels"),
        (PLAIN, {"imagesTr/ct_1_0001.nii.gz": volume}, "differ in their number of bands"),
        (PLAIN, {"labelsTr/ct_1.nii.gz": b"cut short"}, "not a readable NIfTI file"),
    ],
)
def test_a_fault_is_named(tmp_path, labels, more, message):
    assert message in refusal(cases(tmp_path, labels, **more))


def test_labels_that_are_mirrored_in_their_header_are_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(LABELS.T, np.diag([-1, 1, 1, 1])), cases(tmp_path, PLAIN) / "labelsTr/ct_1.nii.gz")
    assert "the orientation LAS against RAS" in refusal(tmp_path)
