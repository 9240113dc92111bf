"""Times a few training steps, and forecasts a long plan from them."""

from segtui.config.workload import KEEP_FREED_MEMORY, Workload
from segtui.workloads.step_probe.options import StepProbeOptions


def _environment(options: StepProbeOptions) -> dict[str, str]:
    # Without the fallback an operator that MPS lacks is an error, and only the first would ever be named.
    fallback = {"PYTORCH_ENABLE_MPS_FALLBACK": "1"}
    # The sam2 target forecasts finetune, whose speed and RAM both depend on how it has memory allocated.
    return fallback | KEEP_FREED_MEMORY if options.target == "sam2" else fallback


WORKLOAD = Workload(
    name="step-probe",
    summary="Time a few training steps: will the plan fit, and how long will it take?",
    options=StepProbeOptions,
    run="segtui.workloads.step_probe.run:run",
    review="segtui.workloads.step_probe.review:review",
    speed="samples_per_s",
    headline=("estimate_s.median", "step_s.median", "batch_search.largest"),
    environment=_environment,
)
