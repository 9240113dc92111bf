"""The network that `train` starts from, by the name in its `model` option."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import torch
from transformers import (
    MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING,
    MODEL_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForSemanticSegmentation,
    Dinov2Config,
)

from segtui.errors import InputError, UnavailableError, did_you_mean, first_line
from segtui.models.hub import load_pretrained, quiet_transformers
from segtui.models.kinds import QUERY_MODELS
from segtui.models.sam2.image import load_sam2, sam2_config
from segtui.models.semantic.checkpoint import DESCRIPTION, load_checkpoint
from segtui.models.semantic.encoders import ENCODERS, FrozenEncoder, PhotoLayer
from segtui.models.semantic.loading import fixed_size, is_bgr, is_semantic, load_processor, normalisation
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, Network, SmpNetwork, TransformersNetwork

USUAL_ENCODER, LARGER_ENCODER, UNET_3D = "facebook/dinov2-small", "facebook/dinov2-base", "unet3d"

_CHOICES = (
    'Choose a frozen encoder ("facebook/dinov2-small" or SAM2), an architecture and a timm encoder ("unet:resnet18"), '
    "a semantic-segmentation model of transformers, or for volumes unet3d."
)
# Their processors are known, so a cache that holds only their weights needs no network.
_WITH_IMAGENET_MEANS = ("facebook/dinov2-", "facebook/sam2")
_HEADS = {USUAL_ENCODER: 6, LARGER_ENCODER: 12}
_SMP_NAME = re.compile(r"(?:smp:)?([\w+]+): ?(?:tu-|timm[-/])?([\w.-]+)")


@dataclass(frozen=True)
class BaseModel:
    """A model that has been found. A published one is not yet loaded."""

    name: str
    kind: Literal["head", "smp", "transformers", "volume"]
    pretrained: bool
    config: Any = None
    trained: SemanticModel | None = None  # for a checkpoint of `train`

    @classmethod
    def find(cls, name: str, pretrained: bool) -> BaseModel:
        if name == UNET_3D:
            return cls(name, "volume", False)
        if _SMP_NAME.fullmatch(name):
            _smp_parts(name)
            return cls(name, "smp", pretrained)
        if (Path(name) / DESCRIPTION).exists():
            trained = load_checkpoint(Path(name))
            architecture = cast("Network", trained.network).architecture
            return cls(name, architecture["kind"], True, trained=trained)
        if name in _HEADS and not pretrained:  # so that random weights need no network
            config = Dinov2Config(hidden_size=64 * _HEADS[name], num_attention_heads=_HEADS[name], image_size=518)
            return cls(name, "head", False, config)
        if name.startswith("facebook/sam2"):
            return cls(name, "head", pretrained, sam2_config(name))
        if "/" not in name and not Path(name).exists():  # such as "unet", "resnet18" or "dinov2-small"
            raise InputError(f'"{name}" is not a whole name of a model.', _CHOICES)
        config = load_pretrained(AutoConfig, name, trust_remote_code=False)
        if config.model_type in (*ENCODERS, "sam2", "sam2_video"):
            return cls(name, "head", pretrained, config)
        if is_semantic(config):
            return cls(name, "transformers", pretrained, config)
        if config.model_type in QUERY_MODELS:
            raise InputError(
                f'{name} is a "{config.model_type}" model. It learns by matching its queries to the objects, which '
                "`train` does not do.",
                "Leave model out to learn objects with segtui's own, or use this one with `predict` and `evaluate`.",
            )
        raise InputError(f'{name} is a "{config.model_type}" model, which `train` can\'t train.', _CHOICES)

    @property
    def has_larger_encoder(self) -> bool:
        """Whether its frozen encoder is at least as wide as `LARGER_ENCODER`."""
        if self.kind != "head":
            return False
        config = cast("HeadNetwork", self.trained.network).encoder.backbone.config if self.trained else self.config
        return getattr(config, "hidden_size", 0) >= 64 * _HEADS[LARGER_ENCODER]

    @property
    def fixed_side(self) -> int | None:
        """The one size of input that it takes, if it is bound to one."""
        if self.kind != "transformers":
            return None
        size = cast("TransformersNetwork", self.trained.network).size if self.trained else fixed_size(self.config)
        return size[0] if size else None

    def load(
        self,
        bands: int,
        outputs: Sequence[str],
        stride: int,
        widths: Sequence[int],
        neighbours: int = 0,
        context: bool = False,
    ) -> Network:
        """A network of flat images. New layers follow torch's global seed."""
        with quiet_transformers():
            if self.kind != "head":
                return self._smp(bands, len(outputs)) if self.kind == "smp" else self._transformers(outputs)
            network = HeadNetwork(self._backbone(), bands, len(outputs), stride, widths, neighbours, context)
            self._normalise(network.encoder)
            return network

    def encoder(self, stride: int) -> FrozenEncoder:
        """By itself, with no head."""
        with quiet_transformers():
            backbone = self._backbone()
            self._normalise(encoder := ENCODERS[backbone.config.model_type](backbone, stride))
        return encoder

    def _normalise(self, encoder: FrozenEncoder) -> None:
        if self.pretrained and not self.name.startswith(_WITH_IMAGENET_MEANS):
            encoder.as_photo = PhotoLayer(*normalisation(load_processor(self.name)))

    @torch.no_grad()
    def try_out(self, network: Network, bands: int, crop: int) -> None:
        """Some networks are bound to one size of input, or need a large one, and say so only when they run."""
        for width in (crop, crop + 32):
            try:
                network(torch.zeros(1, bands, crop, width, device=next(network.parameters()).device))
            except torch.OutOfMemoryError:
                raise
            except (AssertionError, RuntimeError, ValueError) as error:
                raise InputError(
                    f'The model "{self.name}" cannot take an image of {width}x{crop} px: {first_line(error)}',
                    "Raise crop if that is too small, or choose a model that takes any size, such as unet:resnet18.",
                ) from None

    def _backbone(self) -> Any:
        if self.config.model_type.startswith("sam2"):
            return load_sam2(self.name, "pretrained" if self.pretrained else "random").vision_encoder.backbone
        if not self.pretrained:
            return AutoModel.from_config(self.config)
        return load_pretrained(MODEL_MAPPING[type(self.config)], self.name, dtype=torch.float32)

    def _smp(self, bands: int, outputs: int) -> Network:
        try:
            return SmpNetwork(*_smp_parts(self.name), bands, outputs, self.pretrained)
        except MemoryError:
            raise
        except Exception as error:  # timm and the Hub's client each raise their own
            advice = "Check the network and the encoder's name, or choose another pair such as unet:resnet18."
            raise UnavailableError(f'The model "{self.name}" cannot be made: {first_line(error)}', advice) from None

    def _transformers(self, outputs: Sequence[str]) -> Network:
        config = type(self.config).from_dict(self.config.to_dict())
        config.id2label = dict(enumerate(outputs))
        config.label2id = {name: place for place, name in config.id2label.items()}
        if self.pretrained:
            # The classifier is new, and so is the whole decoder of a model published for another task.
            model, _ = load_pretrained(
                MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING[type(config)],
                self.name,
                config=config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        else:
            model = AutoModelForSemanticSegmentation.from_config(config)
        processor = load_processor(self.name)
        return TransformersNetwork(model, *normalisation(processor), fixed_size(config), is_bgr(processor), pads=True)


def _smp_parts(name: str) -> tuple[str, str]:
    import segmentation_models_pytorch as smp
    import timm

    match = _SMP_NAME.fullmatch(name)
    assert match
    architecture, encoder = match[1].lower().replace("++", "plusplus").replace("+", "plus"), match[2].lower()
    encoder = encoder.replace("-", "_")  # smp's own tables write efficientnet-b0
    if architecture not in (known := smp.MODEL_ARCHITECTURES_MAPPING):
        advice = did_you_mean(architecture, known) or f"It has {', '.join(known)}."
        raise InputError(f'segmentation-models-pytorch has no architecture "{match[1]}".', advice)
    if not timm.is_model(encoder):
        raise InputError(f'timm has no encoder "{match[2]}".', did_you_mean(encoder, timm.list_models()))
    return architecture, encoder
