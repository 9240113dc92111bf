"""The options of every workload that runs a video model."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from segtui.config.options import ModelName, NameOrPath, Options
from segtui.models.toolchain import require_cpp_compiler
from segtui.tracking.prompt_fields import MOST_OBJECTS, Points

CIRCLES = "circles"
CompileMode = Literal["auto", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]


class VideoOptions(Options):
    video: NameOrPath = Field(CIRCLES, description='A video file, a folder of frames, or "circles" for a made-up one.')
    model: ModelName = Field("facebook/sam2.1-hiera-tiny", description="A SAM2 or SAM3 model: hub id or folder.")
    points: Points | None = Field(
        None,
        description="SAM2: a click on each object, [[x, y], ...] in pixels. "
        "For several on one object, nest them: [[[x, y], [x, y, 0]]], where 0 means not here.",
    )
    text: list[str] | None = Field(None, min_length=1, max_length=100, description="SAM3: labels, such as person,car.")
    weights: Literal["pretrained", "random"] = Field(
        "pretrained", description="SAM2: random weights time the same and need no download, but find nothing."
    )
    image_size: int | None = Field(
        None,
        ge=64,
        le=4096,
        multiple_of=32,
        description="SAM2: the side of the model's input. Below the 1024 it was trained on, it is faster and coarser.",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="auto is bf16 on a CUDA device that has it, else fp32."
    )
    compile: bool = Field(False, description="Use torch.compile on each part of the model.")
    compile_mode: CompileMode = Field("auto", description="auto is max-autotune on CUDA, else default.")
    num_objects: int = Field(5, ge=1, le=MOST_OBJECTS, description="Circles: how many.")
    radius: int = Field(50, ge=2, description="Circles: their radius in pixels.")
    speed: float = Field(20, ge=0, le=10_000, description="Circles: pixels moved a frame.")
    width: int = Field(1024, ge=16, le=8192, description="Circles: the width of a frame.")
    height: int = Field(1024, ge=16, le=8192, description="Circles: the height of a frame.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the circles, and random weights.")

    @field_validator("video")
    @classmethod
    def _exists(cls, video: str) -> str:
        if video.lower() == CIRCLES:
            return CIRCLES
        if not Path(video).is_absolute():  # a path that exists has been made absolute
            raise ValueError(f'{video or "an empty name"} does not exist: give a video file, a folder or "{CIRCLES}"')
        return video

    @field_validator("text")
    @classmethod
    def _labels(cls, labels: list[str] | None) -> list[str] | None:
        if labels is not None and not all(label.strip() for label in labels):
            raise ValueError("a label is empty")
        return labels and list(dict.fromkeys(label.strip() for label in labels))


def preflight(options: VideoOptions) -> None:
    if options.compile:
        require_cpp_compiler()
