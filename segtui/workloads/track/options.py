"""The options of `track`, and those that it shares with `frame-latency`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from segtui.config.options import ExistingPath, ModelName, NameOrPath, Options
from segtui.models.toolchain import require_cpp_compiler
from segtui.workloads.track.prompt_fields import MOST_OBJECTS, Boxes, Points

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


class TrackOptions(VideoOptions):
    boxes: Boxes | None = Field(None, description="SAM2: a box around each object, [[left, top, right, bottom], ...].")
    mask: ExistingPath | None = Field(None, description="SAM2: a mask of the first frame, with an id for each object.")
    truth: ExistingPath | None = Field(None, description="A folder of true masks, to measure mean_iou against.")
    frames: int | None = Field(
        None, ge=1, description="Stop after this many frames. Unset: 50 circles, or all of a video."
    )
    overlay: bool = Field(False, description="Also write overlay.mp4, the video with its masks drawn in.")
    min_score: float | None = Field(
        None, ge=0, le=1, description="SAM3: the score at which a detection starts a track. Unset: the model's own."
    )
    max_objects: int | None = Field(None, ge=1, le=10_000, description="SAM3: track at most this many at once.")
    rounds: int = Field(1, ge=1, le=1000, description="Timed passes over the video. fps is their median.")
    warmup_rounds: int = Field(1, ge=0, le=100, description="Untimed passes over the start of the video.")
    warmup_frames: int | None = Field(
        None, ge=1, description="The length of a warm-up pass. Unset: 18, or 2 on a CPU without compile."
    )
    warmup: Literal["lazy", "full"] = Field(
        "lazy",
        description="lazy only propagates. full first runs every object count (SAM3: up to max_objects, or 16).",
    )

    @model_validator(mode="after")
    def _one_kind_of_prompt(self) -> Self:
        given = [name for name in ("points", "boxes", "mask", "text") if getattr(self, name)]
        if len(given) > 1 and given != ["points", "boxes"]:
            raise ValueError(
                f"{' and '.join(given)} cannot be combined: SAM2 takes points and boxes, or a mask, and SAM3 text"
            )
        if self.points and self.boxes and len(self.points) != len(self.boxes):
            raise ValueError(
                f"points has {len(self.points)} objects and boxes {len(self.boxes)}: "
                "given together, each box is refined by the points at the same position"
            )
        if self.video != CIRCLES and not given:
            raise ValueError("say what to track: set points, boxes or mask for SAM2, or text for SAM3")
        if self.video == CIRCLES and self.truth:
            raise ValueError("truth needs a video of your own: circles bring their own truth")
        return self


def preflight(options: VideoOptions) -> None:
    if options.compile:
        require_cpp_compiler()
