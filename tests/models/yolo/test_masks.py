"""The real ultralytics classes, with random weights."""

import importlib.util

import numpy as np
import pytest
import torch

from segtui.errors import InputError
from segtui.models.mask_filter import Grid
from segtui.models.yolo.library import import_ultralytics
from segtui.models.yolo.masks import UltralyticsSegmenter

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="needs the [yolo] extra")
CPU = torch.device("cpu")
IMAGE = np.random.default_rng(0).integers(0, 256, (50, 90, 3), dtype=np.uint8)


def save_yolo(path, architecture):
    torch.manual_seed(0)
    network = import_ultralytics().YOLO(architecture).model
    for name, parameter in network.named_parameters():
        if ".cv4." in name or ".proto." in name:  # a fresh head's masks are all empty
            parameter.data.abs_()
    torch.save({"model": network, "train_args": {}}, path)
    return path


def test_fastsam_sees_the_right_colours_and_gives_masks_at_frame_size(tmp_path):
    weights = save_yolo(tmp_path / "FastSAM-n.pt", "yolov8n-seg.yaml")
    segmenter, seen = UltralyticsSegmenter(weights, Grid(conf=0.0), CPU, size=64), []
    hook = torch.nn.modules.module.register_module_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    try:
        masks = segmenter(np.full((50, 90, 3), (255, 0, 0), np.uint8))
    finally:
        hook.remove()
    network_input = [x for x in seen if torch.is_tensor(x) and x.ndim == 4 and x.shape[1] == 3][-1]
    assert network_input[0, :, 32, 32].tolist() == [1, 0, 0]
    assert masks
    assert {mask.to_array().shape for mask in masks.masks} == {(50, 90)}


def test_sam2_takes_the_grid_and_a_conf_below_its_own_default(tmp_path):
    import_ultralytics()
    from ultralytics.models.sam.build import build_sam2_t

    torch.manual_seed(0)
    torch.save(build_sam2_t().state_dict(), tmp_path / "sam2_t.pt")
    grid = Grid(points_per_side=2, conf=0.01, stability=-1, iou=1.0)
    masks = UltralyticsSegmenter(tmp_path / "sam2_t.pt", grid, CPU, size=128)(IMAGE)
    assert 0 < len(masks) <= 3 * 4
    assert max(mask.score for mask in masks) < 0.88
    assert {mask.to_array().shape for mask in masks.masks} == {(50, 90)}


def test_a_detector_is_refused(tmp_path):
    with pytest.raises(InputError, match="gives no masks"):
        UltralyticsSegmenter(save_yolo(tmp_path / "boxes.pt", "yolov8n.yaml"), Grid(), CPU, size=64)


def test_a_file_that_is_no_checkpoint_is_named(tmp_path):
    (tmp_path / "sam_mine.pt").write_text("not weights")
    with pytest.raises(InputError, match=r"sam_mine\.pt does not load as SAM"):
        UltralyticsSegmenter(tmp_path / "sam_mine.pt", Grid(), CPU, size=64)
