from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from segtui.config.labels import LabelOptions
from segtui.config.models import resolve_model
from segtui.config.options import Bytes, ModelName, Seconds
from segtui.errors import InputError

USUAL_TIME_S = 300
AUTO = "auto"


def _start(name: str) -> str:
    """A run becomes its checkpoint at the launch, so that a resume finds it whatever has been trained since."""
    if name in (AUTO, "unet3d") or (":" in name and not name.startswith("/")):
        return name
    try:
        return resolve_model(name)
    except InputError as error:
        if error.message.startswith("There is no run"):
            raise ValueError(
                f'"{name}" is neither a run nor a whole name of a model. `segtui list` shows the runs. Models have '
                'names such as "facebook/dinov2-small", "unet:resnet18" or unet3d'
            ) from None
        raise ValueError(str(error)) from None


class TrainOptions(LabelOptions):
    stored_defaults: ClassVar[dict[str, Any]] = LabelOptions.stored_defaults | {"task": "classes"}

    val_fraction: float = Field(0.2, ge=0, lt=1, description="The share of images held out when the data has none.")
    task: Literal["auto", "classes", "objects"] = Field(
        "auto",
        description="Learn a class for each pixel, or objects too. auto is objects if the labels tell them apart.",
    )
    model: Annotated[ModelName, AfterValidator(_start)] = Field(
        AUTO,
        min_length=1,
        description="A frozen encoder (DINOv2 or SAM2), a pair such as unet:resnet18, a transformers model, or unet3d. "
        "auto is facebook/dinov2-small, dinov2-base where there is time, or unet3d for volumes of thin slices. Or a "
        "run or checkpoint to go on from.",
    )
    earlier_data: bool = Field(True, description="When going on from a run, learn from its datasets too.")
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
        description="Turn and mirror crops, only mirror them, or neither. auto is mirror for upright scenes, and none "
        "for scans and sided classes.",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto",
        description="Of encoding, training and scoring. auto is bf16 where that is quick, and on other x86 CPUs int8 "
        "for the encoder. A checkpoint trained in fp32 also predicts in it.",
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

    def checkpoint_facts(self, model: str, before: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """`before` are the facts of the training that this one goes on from, whose path is not to be stored."""
        labels = self.model_dump(
            mode="json", include={"classes", "ignore", "bands", "mask_values", "group_by", "empty_slices"}
        )
        start: dict[str, Any] = {"model": model, "weights": self.weights}
        if before is not None:
            start = {name: before.get(name) for name in start} | {"round": before.get("round", 1) + 1}
        return {"training": start | {"seed": self.seed}, "labels": labels}
