from segtui.config.workload import Workload
from segtui.tracking.options import preflight
from segtui.workloads.track.options import TrackOptions

WORKLOAD = Workload(
    name="track",
    summary="Follow objects through a video with SAM2 or SAM3: how fast, and are the masks right?",
    options=TrackOptions,
    run="segtui.workloads.track.run:run",
    review="segtui.tracking.compile_review:review",
    speed="fps",
    quality="mean_iou",
    headline=("fps", "mean_iou"),
    preflight=preflight,
    own_model=True,
)
