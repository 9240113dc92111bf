from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from segtui.config.options import ExistingPath, FunctionName, ModelName, Options, Seconds
from segtui.errors import did_you_mean
from segtui.units import parse_fraction

BUILT_IN_TARGETS = ("lowlight", "sam2")
MOST = 10**12


class StepProbeOptions(Options):
    target: FunctionName = Field(
        "lowlight",
        description="lowlight, sam2, or your own file.py:function, called as function(device, batch_size). "
        "It returns a callable that does one training step and returns its loss.",
    )
    batch_size: int = Field(4, ge=1, le=MOST, description="Samples in one step.")
    warmup: int = Field(
        3, ge=1, le=10_000, description="Full steps before timing. Slow steps get fewer, but one at least."
    )
    iterations: int = Field(10, ge=1, le=1_000_000, description="The most steps to time.")
    time_limit_s: Seconds = Field(45, gt=0, description="Time no more steps than fit in this, but three at least.")

    dataset_size: int = Field(1000, ge=1, le=MOST, description="Samples in one epoch of the plan.")
    drop_last: bool = Field(False, description="Whether the plan drops an epoch's last, smaller batch.")
    epochs: int = Field(1, ge=1, le=MOST, description="Epochs for each configuration.")
    configs: int = Field(1, ge=1, le=MOST, description="Configurations that the plan trains, one after another.")
    budget: Seconds | None = Field(
        None, gt=0, description="Fail the run if the plan takes longer than this, such as 8h."
    )
    reference_hours: float | None = Field(None, gt=0, description="A published time to show beside the forecast.")
    reference_note: str | None = Field(None, description="Where that time comes from, and what it covers.")

    find_batch_size: bool = Field(False, description="First search for the largest batch that fits in memory.")
    max_batch_size: int = Field(
        4096, ge=1, le=MOST, description="The search tries nothing larger, nor above dataset_size."
    )
    margin: Annotated[float, BeforeValidator(parse_fraction)] = Field(
        0.1, ge=0, le=0.9, description="The share of each memory limit that the search leaves free, such as 10%."
    )
    search_time_limit_s: Seconds = Field(600, gt=0, description="The search settles for its best size after this long.")

    image_size: int = Field(
        256, ge=32, le=16384, multiple_of=32, description="lowlight: the side of an image, in pixels."
    )
    yolo_weights: ExistingPath | None = Field(
        None, description="lowlight: yolov8n.pt. Without it the detector has random weights, which time the same."
    )
    model: ModelName = Field("facebook/sam2.1-hiera-tiny", description="sam2: a hub id or a folder.")
    weights: Literal["random", "pretrained"] = Field(
        "random", description="sam2: random weights time the same and need no download."
    )
    train: Literal["decoder", "all"] = Field("decoder", description="sam2: what is trained, as in finetune.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="sam2: auto is bf16 on CUDA, else fp32."
    )
    cache_embeddings: bool = Field(
        False, description="sam2: time a step on cached image embeddings, as in finetune's epochs after the first."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds torch, and so the generated batches and random weights.")

    def total_steps(self, batch_size: int) -> int:
        whole, rest = divmod(self.dataset_size, batch_size)
        return (whole + bool(rest and not self.drop_last)) * self.epochs * self.configs

    @field_validator("target")
    @classmethod
    def _known_target(cls, target: str) -> str:
        if target.startswith("/"):
            return target
        if target.lower() not in BUILT_IN_TARGETS:
            advice = did_you_mean(target, BUILT_IN_TARGETS) or "Give lowlight, sam2 or file.py:function."
            raise ValueError(f'"{target}" is not a target. {advice}')
        return target.lower()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.drop_last and self.batch_size > self.dataset_size:
            raise ValueError(
                f"batch_size {self.batch_size} is more than dataset_size {self.dataset_size}, so drop_last leaves "
                "no step to take. Lower batch_size or set drop_last=false."
            )
        if self.target == "sam2" and self.cache_embeddings and self.train == "all":
            raise ValueError("train=all changes the encoder at every step, so set cache_embeddings=false.")
        return self
