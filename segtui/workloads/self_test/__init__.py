"""Checks the fast paths against plain ones, and our measurements against known answers, on the chosen device."""

from segtui.config.workload import Workload
from segtui.workloads.self_test.options import SelfTestOptions, preflight

WORKLOAD = Workload(
    name="self-test",
    summary="Do the fast paths give the right answers on this device?",
    options=SelfTestOptions,
    run="segtui.workloads.self_test.run:run",
    headline=("checks_passed", "checks_failed", "checks_skipped"),
    preflight=preflight,
)
