from collections import namedtuple

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from segtui.data.instances import Instances
from segtui.metrics.average_precision import AveragePrecision, MaskAP

MaskObject = namedtuple("MaskObject", "class_id rle score crowd", defaults=(1.0, False))


def instances(*objects):
    class_ids, rles, scores, crowd = zip(*objects, strict=True) if objects else [()] * 4
    return Instances.of_coco(rles, (60, 60), class_ids, scores, crowd)


def box(top, left, side):
    pixels = np.zeros((60, 60), np.uint8, order="F")
    pixels[top : top + side, left : left + side] = 1
    return coco_mask.encode(pixels)


def test_mask_ap_equals_that_of_pycocotools_used_as_usual():
    random, objects, labels, results = np.random.default_rng(0), AveragePrecision(), [], []
    for image in range(12):
        places = [(int(random.choice([1, 5])), random.integers(8, 35, 3)) for _ in range(image % 5)]
        true = [MaskObject(kind, box(*place), crowd=bool(random.random() < 0.15)) for kind, place in places]
        found = [MaskObject(kind, box(*(place + random.integers(-2, 3, 3))), random.random()) for kind, place in places]
        found = [*found[image % 2 :], MaskObject(int(random.choice([1, 5, 9])), box(0, 0, 9), random.random())]
        objects.add(instances(*true), instances(*found))
        for side, own in ((labels, true), (results, found)):
            for one in own:
                about = {"id": len(side) + 1, "image_id": image, "category_id": one.class_id, "score": one.score}
                side.append(about | {"segmentation": one.rle, "iscrowd": one.crowd, "area": coco_mask.area(one.rle)})
    coco = COCO()
    images = [{"id": image, "height": 60, "width": 60} for image in range(12)]
    coco.dataset = {"info": {}, "images": images, "categories": [{"id": n} for n in (1, 5, 9)], "annotations": labels}
    coco.createIndex()
    theirs = COCOeval(coco, coco.loadRes(results), "segm")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()

    ours = objects.average_precision()
    assert 0.1 < ours.ap < 0.9 and [ours.ap, ours.ap50, ours.ap75] == pytest.approx(theirs.stats[:3])
    assert np.mean([ours.by_class[1], ours.by_class[5]]) == pytest.approx(ours.ap)


def test_finding_nothing_scores_0_and_having_nothing_to_find_has_no_score():
    missed, nothing = AveragePrecision(), AveragePrecision()
    missed.add(instances(MaskObject(1, box(0, 0, 9))), instances())
    nothing.add(instances(), instances(MaskObject(1, box(0, 0, 9))))
    assert missed.average_precision() == MaskAP(0, 0, 0, {1: 0})
    assert nothing.average_precision() == MaskAP(None, None, None, {})
