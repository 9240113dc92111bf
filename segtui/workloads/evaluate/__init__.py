"""Scores a model, or masks that any program made, against labels."""

from __future__ import annotations

from segtui.config.workload import KEEP_FREED_MEMORY, Workload
from segtui.record.events.names import HEADLINE_SCORES, MAIN_SCORE
from segtui.workloads.evaluate.options import EvaluateOptions

WORKLOAD = Workload(
    name="evaluate",
    summary="Score a model or a folder of masks against labels, and find the worst cases",
    options=EvaluateOptions,
    run="segtui.workloads.evaluate.run:run",
    speed="images_per_s",
    quality=MAIN_SCORE,
    headline=(*HEADLINE_SCORES, "volumes|images"),
    environment=lambda options: KEEP_FREED_MEMORY if options.model else {},
    own_model=True,
)
