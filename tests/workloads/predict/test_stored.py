"""A checkpoint and outputs of format 1, as they were written. Add a folder for a new format, and never edit these."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import segtui
from segtui.config.labels import LabelOptions
from segtui.data.dataset import open_dataset
from tests.data.made import slices
from tests.predictions import Silent, files_in, ids_in, outcomes

FORMATS = Path(__file__).parents[2] / "formats"
CHECKPOINT = FORMATS / "checkpoint-1"
CLASSES = [(0, "background"), (3, "box"), (7, "line")]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMATS / "predict-1", tmp_path / "stored")


def test_the_checkpoint_opens_and_gives_the_masks_that_it_gave(stored):
    model = segtui.load_model(CHECKPOINT, "cpu")
    assert [(one.id, one.name) for one in model.classes] == CLASSES
    for source, then in [
        ("photos/a.png", ids_in(stored / "masks/a.png")),
        ("stacks/stack.tif", tifffile.imread(stored / "stack-masks/stack.tif")),
    ]:
        assert set(np.unique(then)) == {0, 3, 7}
        assert (model.predict(stored / source) == then).mean() > 0.998  # processors round differently


@pytest.mark.parametrize("kind", ["png", "coco", "yolo", "labelme"])
def test_each_format_opens_as_a_dataset(stored, kind):
    photos, masks = stored / "photos", stored / "masks"
    options = {
        "png": {"data": photos, "images": photos, "masks": masks},
        "coco": {"data": masks / "coco.json", "images": photos},
    }.get(kind, {"data": masks / kind})
    dataset = open_dataset(LabelOptions(**options), Silent())
    assert [(one.id, one.name) for one in dataset.classes] == CLASSES
    expected = [ids_in(masks / "a.png"), tifffile.imread(masks / "geo.tif")]
    np.testing.assert_array_equal([sample.read_labels() for sample in slices(dataset)], expected)


@pytest.mark.parametrize(
    ("data", "output", "formats"),
    [("photos", "masks", "png,coco,yolo,labelme,overlays"), ("stacks", "stack-masks", "png")],
)
def test_stored_outputs_count_as_done_and_are_summed_up_as_they_were(run_workload, stored, data, output, formats):
    before = files_in(stored / output)
    for name in ("uncertainty.csv", "coco.json", "classes.json"):
        (stored / output / name).unlink(missing_ok=True)
    state = run_workload("predict", model=str(CHECKPOINT), data=stored / data, output=stored / output, formats=formats)
    assert (state.status, outcomes(state), state.warnings) == ("ok", {"skipped": 2}, [])
    assert files_in(stored / output) == before


def test_a_stored_volume_lies_where_its_source_does(stored):
    source, masks = (nibabel.load(stored / name) for name in ("stacks/case_0000.nii.gz", "stack-masks/case.nii.gz"))
    assert masks.shape == source.shape and np.array_equal(masks.affine, source.affine)
