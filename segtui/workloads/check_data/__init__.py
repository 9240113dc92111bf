"""Shows what is in a labelled dataset, and what is wrong with it."""

from __future__ import annotations

from segtui.config.workload import Workload
from segtui.workloads.check_data.options import CheckDataOptions

WORKLOAD = Workload(
    name="check-data",
    summary="Show what is in a labelled dataset, and what is wrong with it",
    options=CheckDataOptions,
    run="segtui.workloads.check_data.run:run",
    headline=("format", "images", "objects", "trainable"),
)
