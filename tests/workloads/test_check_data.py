import os
import sys

import numpy as np
import pytest
from PIL import Image

from tests.data.made import BINARY, BLACK, GREEN, IDS, PHOTO, RED, WHITE, marked, photo, write

STREET = {
    "train/a{}.png": PHOTO,
    "trainannot/a{}.png": IDS,
    "val/b1.png": PHOTO,
    "val/b2.png": photo("train/a1.png"),
    "valannot/b{}.png": marked(0, 1, 11),
    "classes.txt": "sky\nroad\ncar\n",
}


def test_the_command_describes_a_dataset_without_torch(tmp_path, segtui):
    data = write(tmp_path / "street", STREET)
    write(tmp_path, {"blocked/torch.py": "raise ImportError('check-data needs no torch')"})
    path = os.pathsep.join([str(tmp_path / "blocked"), *sys.path])
    done = segtui("check-data", data, "--set", "ignore=11", "--json", env={"PYTHONPATH": path})
    results = done.json["results"]
    assert (done.code, results["format"], results["images"], results["trainable"]) == (0, "masks", 4, True)
    assert [[one[key] for key in ("id", "name", "images", "pixels", "val")] for one in results["classes"]] == [
        [0, "sky", 4, 4 * 2240, 2],
        [1, "road", 4, 4 * 256, 2],
        [2, "car", 2, 2 * 576, 0],
    ]
    assert results["ignored_pixels"] == 2 * 576
    assert results["duplicates"] == [{"kind": "exact", "across_splits": True, "images": ["train/a1", "val/b2"]}]
    assert results["sizes"] == [{"width": 64, "height": 48, "bands": 3, "type": "uint8", "images": 4}]
    assert {row["path"] for row in results["sources"]} == {
        str(data / name) for name in ("train", "trainannot", "val", "valannot", "classes.txt")
    }
    shown = segtui("show", done.json["id"]).out
    assert "more than one split" in shown and "Missing from the validation split: car" in shown


def test_overlays_show_the_rarest_class_where_it_lies(tmp_path, run_workload):
    files = {f"images/{n}.png": np.full((48, 64, 3), 100 + n, np.uint8) for n in range(6)}
    files |= {f"masks/{n}.png": marked(BLACK, RED, GREEN if n == 4 else RED) for n in range(6)}
    state = run_workload("check-data", data=write(tmp_path, files), overlays=1)
    (path,) = state.folder.path.glob("artifacts/overlays/*")
    drawn = np.asarray(Image.open(path))[::8, ::8].astype(int)
    assert (drawn[16, 16].argmax(), drawn[28, 44].argmax(), np.ptp(drawn[3, 3]) < 8) == (0, 1, True)


def test_each_slice_of_a_deep_stack_is_an_image(tmp_path, run_workload):
    stack = {"images/{}.tif": lambda name: photo(name)[..., :2].transpose(2, 0, 1) * np.uint16(4)}
    results = run_workload("check-data", data=write(tmp_path, stack | {"masks/{}.tif": np.stack([WHITE] * 2)})).results
    assert (results["images"], results["volumes"], results["objects"]) == (4, 2, 4)
    assert results["intensity"] == [{"band": 1, "scaled": "each"}] and "each case" in results["scaling"]


@pytest.mark.parametrize(
    ("masks", "options", "message"),
    [
        ((IDS, IDS), {"classes": ["sky", "road"]}, "has the value 2, which is not in classes"),
        ((IDS * 0, IDS * 0), {}, "has only one class"),
        ((IDS,), {}, "has only one image"),
        ((BINARY, WHITE), {}, "None has both"),
        ((np.tile(np.arange(192, dtype=np.uint16).reshape(12, 16).repeat(4, 0).repeat(2, 1), 2),) * 2, {}, "hardly be"),
        ((IDS, IDS + np.pad(np.full((4, 4), 3, np.uint8), ((0, 44), (0, 60)))), {}, "could number objects"),
    ],
)
def test_what_the_check_warns_of_train_refuses_before_it_loads_a_model(tmp_path, run_workload, masks, options, message):
    for number, mask in enumerate(masks):
        write(tmp_path, {f"images/{number}.png": PHOTO, f"masks/{number}.png": mask})
    check = run_workload("check-data", data=tmp_path, **options)
    assert (check.status, check.results["trainable"]) == ("ok", False)
    assert any(message in warning for warning in check.warnings)
    train = run_workload("train", data=tmp_path, model="nobody/nothing", **options)
    assert train.status == "failed" and message in train.cause.message
