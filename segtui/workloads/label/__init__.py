"""The models behind `segtui label`. The screen starts this run, and it ends with the screen."""

from segtui.config.workload import KEEP_FREED_MEMORY, Workload
from segtui.workloads.label.options import LabellingOptions, preflight

WORKLOAD = Workload(
    name="label",
    summary="Serve the models of `segtui label`, which starts it",
    options=LabellingOptions,
    run="segtui.workloads.label.run:run",
    headline=("predictions", "masks"),
    preflight=preflight,
    # Threads that spin as they wait would take the core that draws the strokes.
    environment=lambda options: {**KEEP_FREED_MEMORY, "OMP_WAIT_POLICY": "PASSIVE"},
)
