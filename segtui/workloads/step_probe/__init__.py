"""Times a few training steps, and forecasts a long plan from them."""

from segtui.config.workload import Workload
from segtui.workloads.step_probe.options import StepProbeOptions

WORKLOAD = Workload(
    name="step-probe",
    summary="Time a few training steps: will the plan fit, and how long will it take?",
    options=StepProbeOptions,
    run="segtui.workloads.step_probe.run:run",
    review="segtui.workloads.step_probe.review:review",
    speed="samples_per_s",
    headline=("estimate_s.median", "step_s.median", "batch_search.largest"),
    # Without it an operator that MPS lacks is an error, and only the first would ever be named.
    environment=lambda options: {"PYTORCH_ENABLE_MPS_FALLBACK": "1"},
)
