"""A labelled dataset with classes: found, decoded once, checked, and ready to be read sample by sample."""

from segtui.data.dataset.loading import Dataset, open_dataset
from segtui.data.dataset.samples import Sample, hold_out

__all__ = ["Dataset", "Sample", "hold_out", "open_dataset"]
