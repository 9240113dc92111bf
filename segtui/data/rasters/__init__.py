"""Images and stacks of slices in their files' own number types, and how those numbers are scaled."""

from segtui.data.rasters.raster import (
    NIFTI_SUFFIXES,
    RASTER_SUFFIXES,
    SCAN_SUFFIXES,
    Raster,
    is_series,
    list_rasters,
    open_raster,
    raster_stem,
)

__all__ = [
    "NIFTI_SUFFIXES",
    "RASTER_SUFFIXES",
    "SCAN_SUFFIXES",
    "Raster",
    "is_series",
    "list_rasters",
    "open_raster",
    "raster_stem",
]
