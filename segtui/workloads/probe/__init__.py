"""Runs the user's own script for a few steps, and forecasts the whole run from them."""

from segtui.config.workload import Workload
from segtui.workloads.probe.options import ProbeOptions, preflight

WORKLOAD = Workload(
    name="probe",
    summary="Run your own script for a few steps: will it fit, and how long will it take?",
    options=ProbeOptions,
    run="segtui.workloads.probe.run:run",
    speed="steps_per_s",
    headline=("estimate_s.median", "step_s.median|steps_per_s", "batch_search.largest"),
    templated=("command",),
    preflight=preflight,
)
