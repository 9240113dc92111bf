"""Commands that describe this machine: `top` and `doctor`."""

from __future__ import annotations

import shutil
import sys
import time

import click

from segtui.cli.arguments import json_option, print_json
from segtui.cli.dashboard import open_dashboard
from segtui.errors import InputError, UnavailableError

MEASURE_S = 0.5
MOST_PROCESSES = 20


@click.command()
@click.option("--free", is_flag=True, help="Print the best free GPU, such as cuda:3, or fail if none is free.")
@json_option
def top(free: bool, as_json: bool) -> None:
    """Show the machine's GPUs, CPU, RAM and disks, and who holds them."""
    if free and as_json:
        raise InputError("--free can't go with --json.", "The document has it as free_gpu.")
    if free:
        click.echo(_free_gpu())
    elif not as_json and sys.stdin.isatty() and sys.stdout.isatty():
        open_dashboard(None, page="top")
    else:
        _print_once(as_json)


def _free_gpu() -> str:
    from segtui.system.usage import UsageReader

    usage = UsageReader(processes=False).read()
    if usage.free_gpu:
        return usage.free_gpu
    if usage.gpu_reason:
        raise UnavailableError(f"No GPU is free: {usage.gpu_reason}.")
    if any(gpu.free and gpu.visible for gpu in usage.gpus):
        advice = "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, and CUDA numbers them as nvidia-smi does."
        raise UnavailableError("A GPU is free, but among unlike GPUs its number is not known.", advice)
    raise UnavailableError("No GPU is free.", "`segtui top` shows who holds them.")


def _print_once(as_json: bool) -> None:
    from dataclasses import asdict

    from segtui.system.usage import UsageReader
    from segtui.tui.content.top import plain_text

    reader = UsageReader()
    reader.read()
    time.sleep(MEASURE_S)
    usage = reader.read()
    if as_json:
        print_json({"schema": 1, **asdict(usage)})
    else:
        click.echo(plain_text(usage, shutil.get_terminal_size((120, 24)).columns, MOST_PROCESSES))


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Report this machine's devices, limits, versions and cached models."""
    from segtui.launch.doctor import examine
    from segtui.report.doctor import doctor_text

    findings = examine()
    print_json(findings) if as_json else click.echo(doctor_text(findings))
