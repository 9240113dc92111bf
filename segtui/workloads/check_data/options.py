from __future__ import annotations

from pydantic import Field

from segtui.config.labels import LabelOptions


class CheckDataOptions(LabelOptions):
    overlays: int = Field(8, ge=0, le=200, description="Images to draw with their labels, chosen to show every class.")
