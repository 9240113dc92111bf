from __future__ import annotations

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from segtui.config.labels import LabelOptions
from segtui.config.options import Bytes, MissingOption, ModelName, Seconds


class FinetuneOptions(LabelOptions):
    val_fraction: float = Field(0.2, ge=0, lt=1, description="The share of images held out when there is no val_data.")
    model: ModelName = Field("facebook/sam2.1-hiera-tiny", description="A SAM2 hub id or folder.", min_length=1)
    weights: Literal["pretrained", "random"] = Field(
        "pretrained", description="Random weights need no download, and are only good for timing."
    )
    epochs: int = Field(6, ge=1, le=100_000, description="Passes over the training objects.")
    batch_size: int = Field(1, ge=1, le=4096, description="Objects in each step.")
    lr: float = Field(1e-4, gt=0, le=1e30, description="Adam's learning rate. With train=all, start from 1e-5.")
    prompt: Literal["box", "point"] = Field("box", description="Prompt with each object's box, or a point inside it.")
    train: Literal["decoder", "all"] = Field("decoder", description="Train the mask decoder alone, or the whole model.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="Autocast type. auto is bf16 on CUDA devices that have it, otherwise fp32."
    )
    workers: int | None = Field(
        None, ge=0, le=256, description="Loader processes. By default none on a CPU, and up to 4 beside a GPU."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split, the order, the points and random weights.")

    cache_embeddings: bool = Field(True, description="Run the frozen encoder once for each image, not at every step.")
    cache_ram: Bytes = Field(2_000_000_000, ge=0, description="RAM for cached embeddings. The rest spill to disk.")
    cache_disk: Bytes = Field(10_000_000_000, ge=0, description="The cap on the disk cache all runs share. 0 for none.")
    validate_every: int = Field(1, ge=0, description="Epochs between held-out scores. 0 scores only before and after.")
    checkpoint_every: Seconds = Field(300, ge=0, description="Time between saves for resume, besides each epoch's end.")
    overlays: int = Field(4, ge=0, le=1000, description="Held-out images to draw before and after training.")

    void: bool = Field(True, description="In a mask with other ids, 255 marks unlabelled pixels and is no object.")
    background: Literal["auto", "black", "white"] = Field(
        "auto", description="The masks' background. auto is black, and refuses masks that seem to have another."
    )
    skip_crowds: bool = Field(True, description="Leave out COCO annotations marked iscrowd.")

    generate: int = Field(0, ge=0, le=100_000, description="Without data, train on this many generated images.")
    generate_size: int = Field(512, ge=64, le=4096, description="Their side in pixels.")
    generate_objects: int = Field(3, ge=1, le=4, description="Objects in each of them.")
    shared_memory: bool = Field(
        False, description="Decode every sample once into shared memory, so each keeps one point. For small datasets."
    )
    check_memory: bool = Field(False, description="Show RAM by stage, and fail if loader workers copy the dataset.")

    @field_validator("more_data")
    @classmethod
    def _one_dataset(cls, more: list[Path]) -> list[Path]:
        if more:
            raise ValueError("finetune reads one dataset: leave more_data out, or use `segtui train`")
        return more

    @model_validator(mode="after")
    def _names_its_data(self) -> Self:
        if self.data is None and self.images is None and not self.generate:
            raise MissingOption(
                "data",
                "Give a folder of images and masks, or a COCO file, with --set data=PATH; "
                "or try --preset quickstart, which makes its own",
            )
        return self

    @property
    def caches(self) -> bool:
        """An encoder that trains gives new embeddings at every step."""
        return self.cache_embeddings and self.train == "decoder"
