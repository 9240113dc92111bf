"""A labelled dataset: found, decoded once, checked, and ready to be read case by case."""

from segtui.data.dataset.case import Case, Slice, class_pixels, hold_out, slices_of
from segtui.data.dataset.dataset import Dataset
from segtui.data.dataset.loading import open_dataset
from segtui.data.dataset.volumes import Sample

__all__ = ["Case", "Dataset", "Sample", "Slice", "class_pixels", "hold_out", "open_dataset", "slices_of"]
