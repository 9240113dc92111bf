"""segtui: a terminal dashboard for segmentation runs. Importing it loads the standard library only."""

from segtui.record.api import log

__version__ = "0.1.0"
__all__ = ["__version__", "log"]
