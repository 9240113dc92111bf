"""A SAM2 of the real classes, small enough for a training step to take milliseconds."""

from pathlib import Path

import torch
from transformers import Sam2Config, Sam2Model

from segtui.models.hub import quiet_transformers
from segtui.models.sam2.image import sam2_processor

TINY_SIZE = 128


def tiny_sam2_config(size=TINY_SIZE):
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "image_size": [size, size],
        "blocks_per_stage": [1, 1, 2, 1],
        "embed_dim_per_stage": [8, 16, 32, 64],
        "num_attention_heads_per_stage": [1, 1, 2, 2],
        "window_size_per_stage": [8, 4, 4, 2],
        "global_attention_blocks": [3],
        "initializer_range": 0.1,
    }
    return Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "backbone_feature_sizes": [[size // stride] * 2 for stride in (4, 8, 16)],
            "fpn_hidden_size": 32,
            "initializer_range": 0.1,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": size},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 64, "num_attention_heads": 2, "iou_head_hidden_dim": 32},
        initializer_range=0.1,  # the default leaves every logit near zero, whatever the image and prompt
    )


def save_tiny_sam2(folder, size=TINY_SIZE, seed=0):
    """Writes a random model and its processor, as save_pretrained would a real one. Returns the folder."""
    config = tiny_sam2_config(size)
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        torch.manual_seed(seed)
        Sam2Model(config).save_pretrained(folder)
        sam2_processor(config).save_pretrained(folder)
    return Path(folder)
