import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.workloads.evaluate.conftest import scene

CATEGORIES = {1: 7, 2: 3}  # by mask value


def objects(shift=0):
    found = []
    for number in range(6):
        for value, category in CATEGORIES.items():
            rle = coco_mask.encode(np.asfortranarray(np.roll(scene(number), shift * number, 1) == value, np.uint8))
            about = {
                "id": len(found) + 1,
                "image_id": 100 + number,
                "category_id": category,
                "score": 0.4 + len(found) % 5 / 10,
            }
            found.append(about | {"segmentation": rle | {"counts": rle["counts"].decode()}, "area": 300, "iscrowd": 0})
    return found


def document(annotations):
    images = [{"id": 100 + n, "file_name": f"v{n}.png", "height": 40, "width": 60} for n in range(6)]
    categories = [{"id": 7, "name": "square"}, {"id": 3, "name": "bar"}]
    return {"info": {}, "images": images, "categories": categories, "annotations": annotations}


@pytest.fixture
def score(run_workload, data, tmp_path):
    labels = document(objects())
    labels["annotations"][3]["iscrowd"] = 1
    (data / "val/labels.json").write_text(json.dumps(labels))

    def run(predictions, **options):
        (tmp_path / "found.json").write_text(json.dumps(predictions))
        return run_workload(
            "evaluate", **{"data": data / "val/labels.json", "predictions": tmp_path / "found.json", **options}
        )

    return run


def test_a_list_of_results_gets_the_mask_ap_of_pycocotools(score, data):
    found = objects(shift=1)[:-2]
    state = score(found)
    labels = COCO(data / "val/labels.json")
    theirs = COCOeval(labels, labels.loadRes(found), "segm")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = [state.results[name] for name in ("mask_ap", "mask_ap50", "mask_ap75")]
    assert 0.2 < ours[0] < 0.9 and ours == pytest.approx(theirs.stats[:3])
    assert "no object for v5" in " ".join(state.warnings)


def test_a_dataset_is_matched_by_the_names_of_its_images_and_classes(score):
    found = document(objects())
    for entry in (*found["images"], *found["categories"], *found["annotations"]):
        entry |= {key: 500 - entry[key] for key in ("id", "image_id", "category_id") if key in entry}
    assert score(found).results["miou"] == 1


def test_objects_can_be_scored_against_masks(score, data):
    options = {"data": data, "classes": "background,square,bar", "ignore": "9"}
    results = score(document(objects()), **options).results
    assert results["miou"] == 1 and "mask_ap" not in results
    by_stem = [
        one | {"image_id": f"v{one['image_id'] - 100}", "category_id": 1 + n % 2} for n, one in enumerate(objects())
    ]
    assert score(by_stem, **options).results["miou"] == 1


def test_doubtful_objects_count_only_towards_ap(score):
    results = score([one | {"score": 0.1} for one in objects()]).results
    assert results["mask_ap"] == pytest.approx(1) and [row["iou"] for row in results["per_class"][1:]] == [0, 0]


@pytest.mark.parametrize(
    "part, change, words",
    [
        ("images", {"file_name": "other.png"}, "v0 has no prediction"),
        ("images", {"width": 30}, "30x40"),
        ("categories", {"name": "circle"}, 'category "circle"'),
        ("annotations", {"category_id": 55}, "category 55"),
        ("annotations", {"score": "high"}, "score"),
        ("annotations", {"segmentation": [], "bbox": [1, 2, 3, 4]}, "no mask"),
        ("annotations", {"segmentation": {"size": [20, 30], "counts": [600]}}, "RLE of size 30x20"),
        ("annotations", {"image_id": None}, "image_id"),
    ],
)
def test_what_does_not_fit_is_named(score, part, change, words):
    found = document(objects())
    found[part][0] |= change
    state = score(found)
    assert state.cause.kind == "bad-input" and words in state.cause.message


def test_results_of_other_images_are_refused(score):
    assert "image_id 1100" in score([one | {"image_id": one["image_id"] + 1000} for one in objects()]).cause.message


def test_results_may_name_a_category_that_no_label_has(score, data):
    labels = document(objects())
    labels["categories"].append({"id": 9, "name": "circle"})
    (data / "val/labels.json").write_text(json.dumps(labels))
    found = objects()
    found[0]["category_id"] = 9
    state = score(found)
    assert state.status == "ok", state.cause
    assert (state.results["per_class"][-1]["name"], state.results["per_class"][-1]["iou"]) == ("circle", 0)


def test_results_by_image_id_are_refused_where_two_splits_share_the_ids(score, data):
    state = score(objects(), val_data=data / "val/labels.json", split="all")
    assert "several splits use the same ones" in state.cause.message
