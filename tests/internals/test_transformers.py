"""If one of these fails after an upgrade, transformers has changed: mend segtui/internals/transformers.py."""

import inspect

import torch
from transformers import Sam2Model
from transformers.models.sam3.modeling_sam3 import Sam3DetrDecoder
from transformers.models.sam3_video import modeling_sam3_video

from segtui.internals.transformers import hiera_position_embedding, set_sam3_mask_kernel
from tests.tiny import tiny_sam2_config


def test_hiera_gives_a_position_embedding_for_any_grid():
    backbone = Sam2Model(tiny_sam2_config()).vision_encoder.backbone
    assert hiera_position_embedding(backbone, (16, 32)).shape[:3] == (1, 16, 32)


def test_sam3s_decoder_still_asks_for_its_position_bias_by_grid():
    assert len(inspect.signature(Sam3DetrDecoder._get_rpb_matrix).parameters) == 3
    assert "self._get_rpb_matrix(" in inspect.getsource(Sam3DetrDecoder)


def test_sam3_calls_the_mask_kernel_that_it_is_given(monkeypatch):
    monkeypatch.setattr(modeling_sam3_video, "cv_utils_kernel", None)
    set_sam3_mask_kernel(lambda *_, **__: torch.tensor([1]), lambda masks, **_: (masks + 6, masks + 8))
    masks = torch.ones(2, 1, 4, 4)
    assert modeling_sam3_video.nms_masks(torch.tensor([0.9, 0.8]), masks[:, 0], 0.5, 0.5).tolist() == [False, True]
    labels, areas = modeling_sam3_video._get_connected_components_with_padding(masks)
    assert (labels.max(), areas.max()) == (7, 9)
