"""The user's own command. The supervisor starts it directly, so there is no `run` function and no worker."""

from segtui.config.command_line import require_program
from segtui.config.workload import Workload
from segtui.workloads.command.options import CommandOptions

WORKLOAD = Workload(
    name="command",
    summary="Run your own command, unmodified",
    options=CommandOptions,
    run="",
    quality="loss",
    headline=("loss", "items_per_s"),
    templated=("command", "tensorboard"),
    preflight=require_program,
)
