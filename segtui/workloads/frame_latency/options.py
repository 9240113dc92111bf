from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from segtui.tracking.options import VideoOptions


class FrameLatencyOptions(VideoOptions):
    prompts: list[Annotated[int, Field(ge=1, le=100)]] = Field(
        [1, 3], min_length=1, description="Each K to time: the number of prompts that share one encode."
    )
    frames: int = Field(12, ge=1, le=100_000, description="Timed frames for each K. A shorter video is repeated.")
    warmup_frames: int = Field(5, ge=0, le=1000, description="Untimed frames before them.")

    @field_validator("prompts")
    @classmethod
    def _ascending(cls, counts: list[int]) -> list[int]:
        return sorted(set(counts))

    @model_validator(mode="after")
    def _enough_prompts(self) -> Self:
        if self.points and self.text:
            raise ValueError("points and text cannot be combined: SAM2 takes points, and SAM3 text")
        given = self.points or self.text
        if given and len(given) < self.prompts[-1]:
            raise ValueError(
                f"{'points' if self.points else 'text'} has {len(given)}, but prompts goes up to {self.prompts[-1]}: "
                f"give more, or set prompts={len(given)}"
            )
        return self
