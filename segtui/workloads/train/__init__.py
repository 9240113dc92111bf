"""Trains a model that needs no prompt, from a labelled dataset."""

from __future__ import annotations

from segtui.config.workload import KEEP_FREED_MEMORY, Workload
from segtui.record.events.names import HEADLINE_SCORES, MAIN_SCORE
from segtui.workloads.train.options import TrainOptions

WORKLOAD = Workload(
    name="train",
    summary="Train a model that labels new images, from your labels",
    options=TrainOptions,
    run="segtui.workloads.train.run:run",
    speed="samples_per_s",
    quality=MAIN_SCORE,
    headline=(*HEADLINE_SCORES, "steps"),
    shardable=True,
    # Without the second, cuBLAS does not repeat its results exactly.
    environment=lambda options: {**KEEP_FREED_MEMORY, "CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
    own_model=True,
)
