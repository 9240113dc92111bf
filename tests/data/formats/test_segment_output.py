"""What `segment` wrote is read as objects, without its background."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from segtui.data.instances import Instances
from segtui.data.masks import write_id_png
from segtui.data.rle import RunMask
from segtui.workloads.segment import segmenter
from tests.data.made import checked, names, opened, refusal, sizes, slices

SHAPE = (60, 100)
FORMATS = Path(__file__).parents[2] / "formats"


def box(top, left, bottom, right):
    pixels = np.zeros(SHAPE, bool)
    pixels[top:bottom, left:right] = True
    return pixels


CELL, NUCLEUS, OTHER = box(10, 10, 30, 30), box(15, 15, 20, 20), box(35, 50, 55, 80)
BACKGROUND = box(1, 2, 59, 98) & ~CELL  # it stops short of the edge, and leaves out only some of the objects


@pytest.fixture
def segmented(run_workload, tmp_path, monkeypatch):
    """Runs `segment` on tmp_path/photos, with a model that finds these masks in each."""

    def run(*masks, output="found", photos=("a.png", "trip/b.jpg")):
        class Model:
            decoder, precision = "fast", "fp32"

            def __call__(self, frame):
                return Instances.of_masks(map(RunMask.from_array, masks), SHAPE, scores=0.9)

            def conclude(self):
                pass

        for seed, name in enumerate(photos):
            (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*SHAPE, 3), np.uint8)).save(path)
        monkeypatch.setattr(segmenter, "Segmenter", lambda *_: Model())
        options = {"data": tmp_path / "photos", "output": tmp_path / output, "model": str(FORMATS / "0.1.0/model")}
        assert run_workload("segment", overlays=True, **options).status == "ok"
        return tmp_path / "photos", tmp_path / output

    return run


def areas(dataset):
    return [sorted(one.read_instances().areas.tolist()) for one in slices(dataset)]


def test_the_background_is_left_out_and_counted_and_parts_stay(segmented):
    photos, found = segmented(BACKGROUND, CELL, NUCLEUS, OTHER)
    dataset, warnings = checked(photos, masks=found)
    assert areas(dataset) == [[25, 400, 600]] * 2 and names(dataset) == {0: "background", 1: "object"}
    np.testing.assert_array_equal(slices(dataset)[0].read_labels(), CELL | OTHER)
    assert warnings["segment-background"].endswith("left out: 2, in a.png, trip/b.jpg.")
    assert ": 2, in " in warnings["segment-parts"]


def test_large_objects_are_kept(segmented):
    y, x = np.indices(SHAPE)
    dish, on_three_sides = np.hypot((y - 29.5) / 30, (x - 49.5) / 50) <= 1, box(10, 0, 60, 100)
    photos, found = segmented(dish, on_three_sides, box(3, 4, 57, 96))
    dataset, warnings = checked(photos, masks=found)
    assert len(areas(dataset)[0]) == 3 and "segment-background" not in warnings


def test_a_pattern_reads_the_background_too(segmented):
    photos, _ = segmented(BACKGROUND, CELL, OTHER, output="photos/masks", photos=("a.png", "b.png"))
    dataset = opened(photos, images="{case}.png", masks="masks/{case}.png.ids.png", mask_values="objects")
    assert [len(one) for one in areas(dataset)] == [3, 3]


@pytest.mark.parametrize("output", ["masks", "photos", "photos/masks"])
def test_it_is_found_where_there_can_be_no_other_labels(segmented, tmp_path, output):
    photos, _ = segmented(CELL, output=output)
    assert areas(opened(tmp_path if output == "masks" else photos)) == [[400]] * 2


def test_anywhere_else_it_must_be_named_and_needs_its_images(segmented):
    photos, found = segmented(CELL, output="photos/sam")
    assert f"set masks={found}" in refusal(photos)
    assert "Give the folder that was segmented" in refusal(found)
    shutil.copy(photos / "a.png", photos / "new.png")
    assert "new.png has no masks" in refusal(photos, masks=found)
    assert sizes(opened(photos, masks=found, skip_unlabelled=True)) == {"train": 2}


def test_splits_are_kept(segmented):
    photos, found = segmented(CELL, photos=("train/a.png", "train/b.png", "val/c.png"))
    assert sizes(opened(photos, masks=found)) == {"train": 2, "val": 1}


def test_the_file_that_was_corrected_is_read(segmented):
    photos, found = segmented(BACKGROUND, CELL, OTHER)
    write_id_png(found / "a.png.ids.png", np.where(OTHER, 7, BACKGROUND))
    document = json.loads((listed := found / "trip/b.jpg.masks.json").read_text())
    listed.write_text(json.dumps(document | {"masks": document["masks"][:-1]}))
    assert areas(opened(photos, masks=found)) == [[600], [400]]
    shutil.rmtree(found / ".segtui")
    assert "Delete the one that is not right" in refusal(photos, masks=found)
    (found / "a.png.masks.json").unlink(), (found / "trip/b.jpg.ids.png").unlink()
    assert areas(opened(photos, masks=found)) == [[600], [400]]
    for damaged in ({}, {"masks": 3}, {"masks": [{"segmentation": {"size": [1, 1], "counts": "1"}}]}):
        listed.write_text(json.dumps(damaged))
        assert "is not a list of the masks" in refusal(photos, masks=found)


@pytest.mark.parametrize(
    ("images", "masks"), [("0.1.0/photos", "0.1.0/masks"), ("6537ade/plain/images", "6537ade/masks/segment")]
)
def test_what_releases_wrote_is_read(images, masks):
    dataset, warnings = checked(
        None, images=FORMATS / images, masks=FORMATS / masks, skip_unlabelled=True, strict=False
    )
    written = sum(len(json.loads(path.read_text())["masks"]) for path in (FORMATS / masks).glob("*.masks.json"))
    left_out = int(warnings.get("segment-background", ": 0,").split(": ")[1].split(",")[0])
    assert len(areas(dataset)) == 2 and sum(map(len, areas(dataset))) + left_out == written > 0
