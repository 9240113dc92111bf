"""The private parts of transformers' models that we call or replace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from torch import Tensor


def hiera_position_embedding(backbone: Any, shape: Sequence[int]) -> Tensor:
    """What SAM2's backbone adds to a grid of patches of this height and width: [1, height, width, channels]."""
    return backbone._get_pos_embed(shape)


def fix_sam3_decoder_grid(decoder: Any, grid: int) -> None:
    """The decoder reads the size of its grid out of a tensor, which would stall a GPU and break a compiled graph."""
    position_bias = decoder._get_rpb_matrix
    decoder._get_rpb_matrix = lambda boxes, _: position_bias(boxes, (grid, grid))


def set_sam3_mask_kernel(suppress: Callable[..., Any], components: Callable[..., Any]) -> None:
    """SAM3 calls these two in place of the compiled kernel that it would download."""
    from transformers.models.sam3_video import modeling_sam3_video  # SAM2 need not wait for this import

    modeling_sam3_video.cv_utils_kernel = SimpleNamespace(generic_nms=suppress, cc_2d=components)


def published_weights(model: Any) -> dict[str, Tensor]:
    """Its weights as `save_pretrained` names them. The names in its `state_dict` change between versions."""
    from transformers.core_model_loading import revert_weight_conversion

    return revert_weight_conversion(model, model.state_dict())
