from segtui.config.workload import Workload
from segtui.tracking.options import preflight
from segtui.workloads.frame_latency.options import FrameLatencyOptions

WORKLOAD = Workload(
    name="frame-latency",
    summary="How long does one frame take to serve, with one encode and K prompts?",
    options=FrameLatencyOptions,
    run="segtui.workloads.frame_latency.run:run",
    review="segtui.tracking.compile_review:review",
    speed="fps",
    headline=("frame_ms.median", "fps"),
    preflight=preflight,
    own_model=True,
)
