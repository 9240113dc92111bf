from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field

from segtui.config.labels import LabelOptions
from segtui.config.options import Bytes, ModelName, Seconds

USUAL_TIME_S = 300
AUTO = "auto"


class TrainOptions(LabelOptions):
    stored_defaults: ClassVar[dict[str, Any]] = LabelOptions.stored_defaults | {"task": "classes"}

    val_fraction: float = Field(0.2, ge=0, lt=1, description="The share of images held out when the data has none.")
    task: Literal["auto", "classes", "objects"] = Field(
        "auto",
        description="Learn a class for each pixel, or objects too. auto is objects if the labels tell them apart.",
    )
    model: ModelName = Field(
        AUTO,
        min_length=1,
        description="A frozen encoder (DINOv2 or SAM2), a pair such as unet:resnet18, a transformers model, or unet3d. "
        "auto is facebook/dinov2-small, or unet3d for volumes of thin slices.",
    )
    train_time: Seconds = Field(USUAL_TIME_S, ge=1, description="The time for encoding, training and scoring.")
    epochs: int | None = Field(None, ge=1, le=100_000, description="Train this many epochs instead, however long.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split, the crops and the new weights.")

    scale: float | None = Field(
        None, gt=0, le=16, description="Resize images by this. By default chosen from the data."
    )
    crop: int | None = Field(None, ge=32, le=4096, description="The side of training crops. By default chosen.")
    batch_size: int | None = Field(None, ge=2, le=4096, description="Crops a step, in each process. By default chosen.")
    lr: float | None = Field(None, gt=0, le=1e30, description="AdamW's highest learning rate. By default chosen.")
    flips: Literal["auto", "all", "mirror", "none"] = Field(
        "auto",
        description="Turn and mirror crops, only mirror them, or neither. auto is none for scans and sided classes.",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="Autocast type. auto is bf16 on CUDA, and for unet3d on CPUs, if they have it."
    )
    weights: Literal["pretrained", "random"] = Field("pretrained", description="Random weights need no download.")

    cache_ram: Bytes = Field(1_000_000_000, ge=0, description="RAM for cached tiles. The rest spill to disk.")
    cache_disk: Bytes = Field(10_000_000_000, ge=0, description="The cap on the disk cache all runs share. 0 for none.")
    checkpoint_every: Seconds = Field(300, ge=0, description="Time between saves for resume, besides each validation.")
    overlays: int = Field(4, ge=0, le=1000, description="Held-out images to draw at the end.")

    def warnings(self) -> Iterator[tuple[str, str]]:
        if self.epochs and self.train_time != USUAL_TIME_S:
            yield "train-time", "train_time is not used, because epochs is set."
        if self.weights == "random":
            yield "random-weights", "The encoder's weights are random, so scores are far below what it can reach."

    def checkpoint_facts(self, model: str) -> dict[str, Any]:
        labels = self.model_dump(
            mode="json", include={"classes", "ignore", "bands", "mask_values", "group_by", "empty_slices"}
        )
        return {"training": {"model": model, "weights": self.weights, "seed": self.seed}, "labels": labels}
