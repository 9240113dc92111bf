"""What a file says about where its pixels are."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Geometry:
    """None stands wherever the file is silent."""

    spacing: tuple[float, float] | None = None  # between rows and between columns, in the file's unit
    slice_spacing: float | None = None
    orientation: str | None = None  # the directions of a volume's axes, such as RAS
    nodata: float | None = None  # the value of pixels where nothing was measured

    @property
    def voxel_size(self) -> tuple[float, float, float] | None:
        """Between slices, rows and columns."""
        return (self.slice_spacing, *self.spacing) if self.slice_spacing and self.spacing else None
