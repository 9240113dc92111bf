"""Find every object in images or in the first frame of clips, and label point tracks with them."""

from segtui.config.workload import Workload
from segtui.workloads.segment.options import SegmentOptions, preflight

WORKLOAD = Workload(
    name="segment",
    summary="Segment everything in images or clips, resumably, and label point tracks",
    options=SegmentOptions,
    run="segtui.workloads.segment.run:run",
    speed="items_per_s",
    headline=("done", "skipped", "failed", "items_per_s", "fp32_agreement"),
    summed=("items", "done", "skipped", "no_tracks", "failed", "other_settings", "masks", "items_per_s", "failures"),
    shardable=True,
    preflight=preflight,
    own_model=True,
)
