"""The length of the plan that the step probe forecasts."""

from segtui.workloads.step_probe.options import StepProbeOptions


def total_steps(options: StepProbeOptions, batch_size: int) -> int:
    whole, rest = divmod(options.dataset_size, batch_size)
    return (whole + bool(rest and not options.drop_last)) * options.epochs * options.configs
