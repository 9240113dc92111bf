"""Semantic models of the real classes, small enough for a step to take milliseconds."""

from pathlib import Path

import torch
from transformers import Dinov2Config, Dinov2Model, SegformerConfig, SegformerForSemanticSegmentation

from segtui.data.classes import Class
from segtui.data.rasters.intensity import Intensity
from segtui.models.hub import quiet_transformers
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.checkpoint import save_checkpoint
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork
from segtui.models.semantic.objective import ClassObjective

CLASSES = (Class(0, "background", (0, 0, 0)), Class(1, "thing", (255, 64, 96)))
OUTPUTS = ClassObjective(CLASSES).outputs


def tiny_dino():
    return Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=56))


def save_tiny_dino(folder, seed=0):
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        torch.manual_seed(seed)
        tiny_dino().save_pretrained(folder)
    return Path(folder)


def save_tiny_segformer(folder, names=("background", "thing"), seed=0):
    config = SegformerConfig(
        hidden_sizes=[8, 8, 16, 16],
        depths=[1, 1, 1, 1],
        num_attention_heads=[1, 1, 1, 1],
        decoder_hidden_size=16,
        id2label=dict(enumerate(names)),
    )
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        torch.manual_seed(seed)
        SegformerForSemanticSegmentation(config).save_pretrained(folder)
    return Path(folder)


def save_tiny_checkpoint(folder, classes=CLASSES, intensity=None, seed=0, trained_on=frozenset(), **settings):
    """A random checkpoint whose masks follow the image. `settings` are further fields of Preprocessing."""
    intensity = intensity or Intensity()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        network = HeadNetwork(tiny_dino(), intensity.channels, len(classes), 16, (4, 8, 8))
        for _ in range(30):  # batch norm needs statistics, or one class wins everywhere
            network(torch.rand(1, intensity.channels, 4, 4).repeat_interleave(16, 2).repeat_interleave(16, 3))
    model = SemanticModel(Preprocessing(intensity, **settings), network.eval(), ClassObjective(classes), trained_on)
    save_checkpoint(model, Path(folder), {})
    return Path(folder)
