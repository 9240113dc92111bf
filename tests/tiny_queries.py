"""Mask2Former and its kin, of the real classes, small enough for a pass to take milliseconds."""

import string

import torch
import transformers as hf

from segtui.models.hub import quiet_transformers

NAMES = ("cat", "dog", "grass")
_DECODER = {"hidden_dim": 32, "encoder_feedforward_dim": 16, "encoder_layers": 1, "decoder_layers": 2}
_DECODER |= {"num_attention_heads": 2, "dim_feedforward": 16, "num_queries": 6}
_VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64, "num_blocks": 1}
_SIZE = {"shortest_edge": 64, "longest_edge": 128}


def _config(kind, **settings):
    stages = {"out_features": ["stage1", "stage2", "stage3", "stage4"], "depths": [1] * 4}
    if "eomt" not in kind:
        settings["backbone_config"] = hf.ResNetConfig(embedding_size=8, hidden_sizes=[32] * 4, **stages)
    if kind == "maskformer":
        decoder = hf.DetrConfig(d_model=32, decoder_layers=1, decoder_ffn_dim=16, num_queries=6)
        return hf.MaskFormerConfig(fpn_feature_size=32, mask_feature_size=32, decoder_config=decoder, **settings)
    if kind == "mask2former":
        settings["backbone_config"] = hf.SwinConfig(embed_dim=8, num_heads=[1] * 4, window_size=2, **stages)
        return hf.Mask2FormerConfig(feature_size=32, mask_feature_size=32, **_DECODER, **settings)
    if kind == "oneformer":
        return hf.OneFormerConfig(conv_dim=32, mask_dim=32, **_DECODER, **settings)
    settings |= {"intermediate_size": 16} if kind == "eomt_dinov3" else {}
    return hf.AutoConfig.for_model(kind, num_queries=6, **_VIT, **settings)


def _processor(kind, windows):
    if "eomt" in kind:
        size = {"shortest_edge": 64, "longest_edge": None if windows else 64}
        return hf.EomtImageProcessor(size=size, do_split_image=windows, do_pad=not windows)
    if kind != "oneformer":
        return (hf.Mask2FormerImageProcessor if kind == "mask2former" else hf.MaskFormerImageProcessor)(size=_SIZE)
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocab = {token: number for number, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    images = hf.OneFormerImageProcessor(size=_SIZE)
    # As published: the list of classes is on the Hub, and the processor's file has a copy.
    images.class_info_file, images.repo_path = "pets.json", "/no/such/folder"
    images.metadata = {"thing_ids": [0, 1], "class_names": list(NAMES)}
    return hf.OneFormerProcessor(images, hf.CLIPTokenizer(vocab=vocab, merges=[]))


def save_tiny_queries(folder, kind, names=NAMES, windows=False, **settings):
    """Gives the model and its processor. A fresh model's queries all say the same, so its weights are made larger."""
    config, processor = _config(kind, id2label=dict(enumerate(names)), **settings), _processor(kind, windows)
    with torch.random.fork_rng(devices=[]), torch.no_grad(), quiet_transformers():
        torch.manual_seed(0)
        model = hf.AutoModelForUniversalSegmentation.from_config(config).eval()
        for name, weights in model.named_parameters():
            if weights.ndim > 1 and "sampling_offsets" not in name:
                is_query = "quer" in name and len(weights) == 6
                weights.normal_(0, 4 if is_query else (0.3 if "attn" in name else 1.5) / weights[0].numel() ** 0.5)
        published = {name: weights for name, weights in model.state_dict().items() if "swin.layernorm" not in name}
        model.save_pretrained(folder, state_dict=published)
        processor.save_pretrained(folder)
    return model, processor
