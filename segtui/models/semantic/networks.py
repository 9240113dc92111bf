"""The kinds of network. Each takes [B, bands, h, w] or a volume in 0..1, of any size, and gives logits of that size.

Each also describes itself as JSON in `architecture`, from which `build_network` makes it again with no download.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, AutoModelForSemanticSegmentation

from segtui.models.semantic.encoders import ENCODERS, MEAN, STD, PhotoLayer
from segtui.models.semantic.head import Head
from segtui.models.semantic.unet3d import UNet3d

_DEEPEST_STRIDE = 32


def pad_to_multiple(pixels: Tensor, multiple: int | Sequence[int]) -> Tensor:
    """Repeats the last row, column and slice. Black padding would look like an edge."""
    steps = [multiple] * 2 if isinstance(multiple, int) else multiple
    after = [(side + step - 1) // step * step - side for side, step in zip(pixels.shape[2:], steps, strict=True)]
    return functional.pad(pixels, [side for length in reversed(after) for side in (0, length)], mode="replicate")


class Network(nn.Module):
    architecture: dict[str, Any]
    layout = torch.channels_last  # of its weights, in which convolutions are quickest


class HeadNetwork(Network):
    """A frozen encoder and a trained head. Of a slice and its `neighbours`, the encoder sees only the slice."""

    def __init__(
        self,
        backbone: Any,
        bands: int,
        outputs: int,
        stride: int,
        widths: Sequence[int],
        neighbours: int = 0,
        context: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = ENCODERS[backbone.config.model_type](backbone, stride)
        self.head = Head(bands, self.encoder.width, outputs, stride, widths, context or bool(neighbours))
        self._own_bands = bands // (1 + 2 * neighbours)
        self.architecture = {"kind": "head", "config": _stored(backbone), "stride": stride, "widths": list(widths)}
        self.architecture |= {key: one for key, one in (("neighbours", neighbours), ("context", context)) if one}

    def forward(self, pixels: Tensor, features: Tensor | None = None) -> Tensor:
        features = self.encode(pixels) if features is None else features
        return self.head(self._padded(pixels), features)[:, :, : pixels.shape[2], : pixels.shape[3]]

    def encode(self, pixels: Tensor, precision: str = "fp32") -> Tensor:
        """In the 16 bits in which they are cached, so that a checkpoint gives the very masks that were scored."""
        return self.encoder(self._padded(pixels[:, : self._own_bands]), precision).half()

    def _padded(self, pixels: Tensor) -> Tensor:
        return pad_to_multiple(pixels, self.encoder.stride).contiguous(memory_format=torch.channels_last)


class VolumeNetwork(Network):
    """A 3D U-Net that learns from nothing."""

    layout = torch.channels_last_3d

    def __init__(self, bands: int, outputs: int, widths: Sequence[int], strides: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.unet, self._multiple = UNet3d(bands, outputs, widths, strides), np.prod(strides, axis=0).tolist()
        self.architecture = {"kind": "volume", "widths": list(widths), "strides": [list(one) for one in strides]}

    def forward(self, pixels: Tensor) -> Tensor:
        depth, height, width = pixels.shape[2:]
        return self.unet(pad_to_multiple(pixels, self._multiple))[:, :, :depth, :height, :width]


class SmpNetwork(Network):
    """An architecture of segmentation-models-pytorch on a timm encoder."""

    def __init__(self, name: str, encoder: str, bands: int, outputs: int, pretrained: bool = False) -> None:
        import segmentation_models_pytorch as smp  # it takes seconds, which the other kinds need not pay

        super().__init__()
        self.model = smp.create_model(name, f"tu-{encoder}", pretrained or None, bands, outputs)
        own = getattr(getattr(self.model.encoder, "model", None), "pretrained_cfg", {})
        for key, usual in (("mean", MEAN), ("std", STD)):
            values = torch.tensor(own.get(key, usual)).expand(3).clone()
            self.register_buffer(key, (values if bands == 3 else values[1:2]).view(-1, 1, 1))
        self.architecture = {"kind": "smp", "name": name, "encoder": encoder}

    def forward(self, pixels: Tensor) -> Tensor:
        padded = pad_to_multiple((pixels - self.mean) / self.std, _DEEPEST_STRIDE)
        return self.model(padded)[:, :, : pixels.shape[2], : pixels.shape[3]]


class TransformersNetwork(Network):
    """A semantic-segmentation model of transformers. With `size`, it takes inputs of that height and width alone.

    Its logits are then as coarse as the model makes them, so that they are resized once, to the image's own size. With
    `pads` as well, it takes any input: a smaller one is padded, as its training crops were, and a larger one shrinks.
    """

    def __init__(
        self,
        model: Any,
        mean: Sequence[float] = MEAN,
        std: Sequence[float] = STD,
        size: Sequence[int] | None = None,
        bgr: bool = False,
        pads: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.as_photo, self.size, self._bgr = model, PhotoLayer(mean, std), size and tuple(size), bgr
        self._pads = pads
        settings = {"mean": list(mean), "std": list(std), "size": size and list(size), "bgr": bgr, "pads": pads}
        self.architecture = {"kind": "transformers", "config": _stored(model), **settings}

    def forward(self, pixels: Tensor) -> Tensor:
        height, width = pixels.shape[2:]
        if self.size and self._pads:
            below, right = torch.sym_max(self.size[0] - height, 0), torch.sym_max(self.size[1] - width, 0)
            pixels = functional.pad(pixels, (0, right, 0, below))
        photo = self.as_photo(pixels).flip(1) if self._bgr else self.as_photo(pixels)
        if self.size and not self._pads:
            return self.model(photo).logits
        if self.size:
            logits = self.model(functional.interpolate(photo, self.size, mode="bilinear", antialias=True)).logits
        else:
            photo = pad_to_multiple(photo, _DEEPEST_STRIDE)
            logits = self.model(photo).logits
        return functional.interpolate(logits, photo.shape[2:], mode="bilinear")[:, :, :height, :width]


def build_network(architecture: dict[str, Any], bands: int, outputs: int) -> Network:
    """With random weights."""
    settings = dict(architecture)
    kind = settings.pop("kind")
    if kind == "volume":
        return VolumeNetwork(bands, outputs, **settings)
    if kind == "smp":
        return SmpNetwork(settings["name"], settings["encoder"], bands, outputs)
    config = AutoConfig.for_model(**settings.pop("config"))
    if kind == "head":
        return HeadNetwork(AutoModel.from_config(config), bands, outputs, **settings)
    return TransformersNetwork(AutoModelForSemanticSegmentation.from_config(config), **settings)


def _stored(model: Any) -> dict[str, Any]:
    """Without the path that it was loaded from, which is no business of whoever gets the checkpoint."""
    return {key: value for key, value in model.config.to_dict().items() if key != "_name_or_path"}
