"""Masks for new images, stacks and video."""

from segtui.config.workload import KEEP_FREED_MEMORY, Workload
from segtui.workloads.predict.options import PredictOptions, preflight

WORKLOAD = Workload(
    name="predict",
    summary="Make masks for new images, stacks or video, resumably",
    options=PredictOptions,
    run="segtui.workloads.predict.run:run",
    speed="items_per_s",
    headline=("objects", "done", "skipped", "failed", "items_per_s"),
    summed=(
        *("items", "done", "skipped", "no_prompts", "failed", "other_settings"),
        *("objects", "objects_by_class", "masks", "frames", "items_per_s", "failures"),
    ),
    shardable=True,
    preflight=preflight,
    environment=lambda options: KEEP_FREED_MEMORY,
    own_model=True,
)
