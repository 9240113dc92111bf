"""SAM2 and SAM3 video models of the real classes, small enough to track a frame in milliseconds."""

import string
from pathlib import Path

import torch
from transformers import (
    CLIPTokenizer,
    Sam2VideoConfig,
    Sam2VideoMaskDecoderConfig,
    Sam2VideoModel,
    Sam2VideoVideoProcessor,
    Sam3ImageProcessor,
    Sam3VideoConfig,
    Sam3VideoModel,
    Sam3VideoProcessor,
)

from segtui.models.hub import quiet_transformers
from tests.tiny import TINY_SIZE, tiny_sam2_config

WIDTH = 128  # transformers fixes the memory at 64 channels; twice that splits each object pointer in two
TRACKER = {
    "mask_decoder_config": {"hidden_size": WIDTH, "mlp_dim": 64, "num_attention_heads": 2, "iou_head_hidden_dim": 32},
    "memory_attention_hidden_size": WIDTH,
    "memory_attention_num_layers": 2,
    "memory_attention_feed_forward_hidden_size": 64,
    "memory_encoder_hidden_size": WIDTH,
    "mask_downsampler_embed_dim": WIDTH,
    "memory_fuser_embed_dim": WIDTH,
    "memory_fuser_intermediate_dim": 64,
    "memory_fuser_num_layers": 1,
    "initializer_range": 0.1,
}


def _enliven(model, tracker):
    """Fresh weights would hide mistakes: biases and time encodings are zero, and no object is ever present."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if not parameter.any():
                parameter.normal_(std=0.5 if "temporal_positional" in name else 0.02)
        tracker.mask_decoder.pred_obj_score_head.proj_out.bias.fill_(10)


def save_tiny_sam2_video(folder, size=TINY_SIZE, seed=0):
    vision = tiny_sam2_config(size).vision_config
    vision.fpn_hidden_size = WIDTH
    config = Sam2VideoConfig(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": WIDTH, "image_size": size},
        image_size=size,
        memory_attention_rope_feat_sizes=[size // 16] * 2,
        # transformers 5.17 fills what a dict leaves out with another class's defaults.
        **TRACKER | {"mask_decoder_config": Sam2VideoMaskDecoderConfig(**TRACKER["mask_decoder_config"])},
    )
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        torch.manual_seed(seed)
        model = Sam2VideoModel(config)
        _enliven(model, model)
        model.save_pretrained(folder)
    return Path(folder)


def save_tiny_sam3(folder, seed=0, **changes):
    """Its thresholds are low enough for random detections to start tracks, and to refresh them every few frames."""
    size, grid = 112, 8
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocab = {token: number for number, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    small = {"hidden_size": WIDTH, "num_attention_heads": 2, "intermediate_size": 32}
    vision = {
        "model_type": "sam3_vision_model",
        "backbone_config": {
            **small,
            "model_type": "sam3_vit_model",
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "image_size": size,
            "pretrain_image_size": 56,
            "window_size": 4,
            "global_attn_indexes": [1],
        },
        "fpn_hidden_size": WIDTH,
        "backbone_feature_sizes": [[grid * scale] * 2 for scale in (4, 2, 1)],
    }
    text = {"vocab_size": len(vocab), "bos_token_id": len(vocab) - 2, "eos_token_id": len(vocab) - 1}
    settings = {
        "low_res_mask_size": 4 * grid,
        "score_threshold_detection": 0.0,
        "new_det_thresh": 0.0,
        "det_nms_thresh": 0.0,
        "high_conf_thresh": 0.0,
        "high_iou_thresh": 0.0,
        "trk_assoc_iou_thresh": 0.0,
        "assoc_iou_thresh": 0.01,
        "hotstart_delay": 5,
        "hotstart_unmatch_thresh": 5,
        "hotstart_dup_thresh": 3,
        "recondition_every_nth_frame": 4,
        "max_num_objects": 4,
    }
    config = Sam3VideoConfig(
        detector_config={
            "model_type": "sam3",
            "vision_config": vision,
            "text_config": {**small, **text, "num_hidden_layers": 1, "max_position_embeddings": 32},
            "geometry_encoder_config": {**small, "num_layers": 1},
            "detr_encoder_config": {**small, "num_layers": 1},
            "detr_decoder_config": {**small, "num_layers": 1, "num_queries": 2},
            "mask_decoder_config": {"hidden_size": WIDTH, "num_attention_heads": 2},
        },
        tracker_config={
            "model_type": "sam3_tracker_video",
            "vision_config": vision,
            "prompt_encoder_config": {"hidden_size": WIDTH},
            "image_size": size,
            **TRACKER,
        },
        **settings | changes,
    )
    frames = {"size": {"height": size, "width": size}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        torch.manual_seed(seed)
        model = Sam3VideoModel(config)
        _enliven(model, model.tracker_model)
        model.save_pretrained(folder)
        tokenizer = CLIPTokenizer(vocab=vocab, merges=[])
        processor = Sam3VideoProcessor(Sam3ImageProcessor(**frames), Sam2VideoVideoProcessor(**frames), tokenizer)
        processor.save_pretrained(folder)
    return Path(folder)
