"""The options of `track`."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from segtui.config.options import ExistingPath
from segtui.tracking.options import CIRCLES, VideoOptions
from segtui.tracking.prompt_fields import Boxes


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
