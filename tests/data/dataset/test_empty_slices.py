"""Volumes that are labelled on a few slices only, and those that merely look so."""

import json
from collections import Counter

import nibabel
import numpy as np
import pytest
import tifffile

from segtui.data.classes import IGNORE
from segtui.workloads.evaluate.as_trained import open_as_trained
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.train.options import TrainOptions
from tests.data.made import Warnings, checked, opened, refusal, write
from tests.predictions import save_model

Z, Y, X = np.indices((30, 36, 40))
BALL = (np.sqrt((Z - 15) ** 2 + (Y - 17) ** 2 + (X - 21) ** 2) < 12).astype(np.uint8)
DISC = BALL * (Z == 15)
PLANES = {
    "slices": np.isin(Z, (5, 10, 15, 20, 25)),
    "rows": np.isin(Y, (10, 17, 22)),
    "columns": np.isin(X, range(11, 32, 2)),
    "one each way": (Z == 15) | (Y == 17) | (X == 21),
    "some each way": np.isin(Z, (10, 15, 20)) | np.isin(Y, (12, 17, 22)) | np.isin(X, (16, 21, 26)),
    "two that touch": np.isin(Z, (8, 14, 15, 21)),
}


def scans(root, *masks, seen=BALL, spacing=(1, 1, 1)):
    for number, mask in enumerate(masks):
        image = np.random.default_rng(number).normal(100 + 100.0 * seen, 10).astype(np.float32)
        for folder, voxels in (("images", image), ("masks", mask.astype(np.uint8))):
            (root / folder).mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([*spacing[::-1], 1])), root / folder / f"{number}.nii")
    return root


def labels(case):
    """Read whole, after checking that windows and counts agree with that."""
    volume = np.stack([one.read_labels() for one in case.slices])
    for one, own in zip(case.slices, volume, strict=True):
        assert one.pixels == Counter(own[own != IGNORE].tolist())
        assert np.array_equal(one.read_labels((9, 14, 12, 99)), own[9:21, 14:])
    return volume


def only(planes, mask=BALL):
    return np.where(planes, mask.astype(int), IGNORE)


@pytest.mark.parametrize("planes", PLANES.values(), ids=PLANES)
def test_only_the_painted_planes_count_and_a_whole_volume_beside_them_stays(tmp_path, planes):
    dataset, warnings = checked(scans(tmp_path, BALL * planes, BALL))
    assert np.array_equal(labels(dataset.train[0]), only(planes))
    assert np.array_equal(labels(dataset.train[1]), BALL)
    assert "1 of 2 volumes (0.nii)" in warnings["empty-slices"]
    assert "empty_slices=background" in warnings["empty-slices"]


def test_background_keeps_the_zeros_and_has_other_digests(tmp_path):
    mask = BALL * PLANES["rows"]
    whole, sparse = (opened(scans(tmp_path, mask), empty_slices=way).train[0] for way in ("background", "auto"))
    assert np.array_equal(labels(whole), mask)
    assert whole.counts[15].digest != sparse.counts[15].digest


def test_a_slip_of_the_brush_does_not_make_its_slice_background(tmp_path):
    planes = PLANES["slices"] | ((Z == 12) & (Y == 17) & (X == 21))
    assert np.array_equal(labels(opened(scans(tmp_path, BALL * planes)).train[0]), only(planes))


@pytest.mark.parametrize("planes", [Z == 15, abs(X - 21) < 1], ids=["slice", "column"])
def test_one_painted_slice_is_refused_until_the_option_settles_it(tmp_path, planes):
    assert "empty_slices=unlabelled" in refusal(scans(tmp_path, BALL * planes, BALL))
    assert np.array_equal(labels(opened(tmp_path, empty_slices="unlabelled").train[0]), only(planes))


def test_plain_volumes_speak_for_those_with_one_painted_slice_or_none(tmp_path):
    cases = opened(scans(tmp_path, BALL * PLANES["slices"], DISC, 0 * BALL)).train
    assert np.array_equal(labels(cases[1]), only(Z == 15))
    assert (labels(cases[2]) == IGNORE).all()


def test_a_thick_block_of_painted_slices_needs_the_option(tmp_path):
    block = abs(Y - 17) < 4
    assert np.array_equal(
        labels(opened(scans(tmp_path, BALL * block), empty_slices="unlabelled").train[0]), only(block)
    )


@pytest.mark.parametrize(
    ("mask", "seen", "spacing"),
    [
        (DISC, 0 * BALL, (6, 0.6, 0.6)),
        (DISC, DISC, (1, 1, 1)),
        (BALL * PLANES["slices"], BALL * PLANES["slices"], (1, 1, 1)),
        (BALL * (Z == Y // 2 + 6), 0 * BALL, (1, 1, 1)),
    ],
    ids=["a faint lesion in one thick slice", "a plate", "several plates", "a tilted sheet"],
)
def test_what_is_really_thin_stays(tmp_path, mask, seen, spacing):
    dataset, warnings = checked(scans(tmp_path, mask, mask, seen=seen, spacing=spacing))
    assert np.array_equal(labels(dataset.train[0]), mask)
    assert "empty-slices" not in warnings


@pytest.mark.parametrize(("axes", "is_sparse"), [("ZYX", True), ("TYX", False)])
def test_a_stack_is_read_as_a_volume_unless_it_runs_in_time(tmp_path, axes, is_sparse):
    mask = BALL * PLANES["slices"]
    for folder, voxels in (("images", BALL * 90), ("masks", mask * 255)):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(tmp_path / folder / "a.tif", voxels, imagej=True, metadata={"axes": axes})
    assert np.array_equal(labels(opened(tmp_path).train[0]), only(PLANES["slices"]) if is_sparse else mask)


@pytest.mark.parametrize("way", ["slices", "rows", "some each way"])
def test_255_between_the_painted_planes_is_unlabelled(tmp_path, way):
    small = BALL * (abs(X - 21) < 2)
    dataset, warnings = checked(scans(tmp_path, np.where(PLANES[way], small, 255), small))
    assert np.array_equal(labels(dataset.train[0]), only(PLANES[way], small))
    assert list(warnings) == ["void"]


def test_the_ignore_label_of_nnunet_needs_no_warning(tmp_path):
    about = {"channel_names": {"0": "MRI"}, "labels": {"background": 0, "ball": 1, "ignore": 2}, "file_ending": ".nii"}
    mask = np.where(PLANES["rows"], BALL, 2).astype(np.uint8)
    files = {f"imagesTr/c{n}_0000.nii": np.random.default_rng(n).random(BALL.shape, np.float32) for n in (1, 2)}
    dataset, warnings = checked(write(tmp_path, files | {"labelsTr/c{}.nii": mask, "dataset.json": about}))
    assert np.array_equal(labels(dataset.train[0]), only(PLANES["rows"]))
    assert not warnings


def test_evaluate_reads_empty_slices_as_training_did(tmp_path):
    data, model = scans(tmp_path, DISC, DISC), tmp_path / "run/artifacts/model"
    trained = TrainOptions(data=data, empty_slices="unlabelled")
    write(tmp_path / "run", {"spec.json": {"options": trained.model_dump(mode="json")}})
    save_model(model)
    stored = json.loads((model / "segtui.json").read_text())
    write(model, {"segtui.json": stored | {"labels": trained.checkpoint_facts("auto")["labels"]}})
    _, dataset = open_as_trained(EvaluateOptions(data=data, model=str(model)), Warnings())
    assert np.array_equal(labels(dataset.train[0]), only(Z == 15))
