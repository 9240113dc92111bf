"""Commands that start runs: `--preset`, `run`, `watch` and `resume`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from segtui.cli.arguments import FILE, RUN, complete_device, complete_option, json_option
from segtui.errors import InputError, Unconfirmed

if TYPE_CHECKING:
    from segtui.config.presets import Preset
    from segtui.record.storage.folder import RunFolder
    from segtui.record.storage.spec import Spec

Decorator = Callable[[Any], Any]


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


viewing_options = _together(
    click.option("--tui", is_flag=True, help="Watch it in the dashboard."),
    click.option("--detach", is_flag=True, help="Print the run's id and return."),
    json_option,
    click.option("--screenshot", metavar="FILE", type=FILE, help="Save the final dashboard as .png or .svg."),
    click.option("--force", is_flag=True, help="Let --screenshot replace a file that is not one of segtui's."),
)
limit_options = _together(
    click.option("--name", help="A name for the run."),
    click.option("--max-ram", metavar="SIZE", help="Stop the run when it holds more RAM, such as 2GB."),
    click.option("--max-gpu", metavar="SIZE", help="Stop the run when it holds more GPU memory."),
    click.option("--max-time", metavar="TIME", help="Stop the run after this long, such as 90m."),
    click.option("--on-end", metavar="COMMAND", help="Run this when the run ends, with the result on its input."),
)
launch_options = _together(
    click.option("--device", metavar="DEVICE", shell_complete=complete_device, help="auto, cpu, mps, cuda or cuda:N."),
    click.option(
        "--set",
        "sets",
        metavar="KEY=VALUE",
        multiple=True,
        shell_complete=complete_option,
        help="One workload option. Repeatable.",
    ),
    click.option(
        "--sweep",
        metavar="KEY=A,B",
        multiple=True,
        shell_complete=complete_option,
        help="A run per combination, then a comparison.",
    ),
    click.option("--repeats", metavar="N", help="Runs of each variant (3 in a sweep, but 1 of your own command)."),
    click.option("--fail-if-slower", metavar="5%", help="Fail if a variant is that much slower than the first."),
    click.option("--procs", metavar="N", help="Split the work over N processes, spread over the GPUs."),
    click.option("--slurm", is_flag=True, help="Submit it to Slurm, as the preset's [slurm] table says."),
    click.option("--queue", is_flag=True, help="Wait for other runs on the same device to end first."),
    limit_options,
    viewing_options,
)


def _resolve(preset: Preset, flags: dict[str, Any]) -> Spec:
    from segtui.cli.notices import confirmed
    from segtui.config.resolve import resolve

    try:
        return resolve(preset, name=flags["name"], slurm=flags["slurm"])
    except Unconfirmed as risk:
        if not (flags.get("yes") or confirmed(risk, "Run it all the same?")):
            raise click.Abort from None
        agreed = preset.override({f"options.{key}": value for key, value in risk.options.items()})
        return resolve(agreed, name=flags["name"], slurm=flags["slurm"])


def launch_preset(preset: str | Preset, flags: dict[str, Any], *, own_exit_code: bool = False) -> int:
    from segtui.cli.notices import input_for
    from segtui.cli.viewing import Viewing
    from segtui.config.overrides import apply_flags
    from segtui.config.presets import load_preset
    from segtui.launch import availability, join, slurm
    from segtui.launch.queue import last_in_queue
    from segtui.launch.secrets import without_secrets
    from segtui.launch.start import start_run
    from segtui.record.storage.folder import create_run

    viewing = Viewing.from_flags(flags, own_exit_code)
    loaded = load_preset(preset) if isinstance(preset, str) else preset
    spec = without_secrets(_resolve(apply_flags(loaded, flags), flags))
    availability.require_device(spec)
    # `srun -n4 --pty bash` is a step of four tasks too, but only the one with the terminal runs what is typed there.
    attachable = not sys.stdin.isatty() and spec.slurm is None and spec.ranks == 1 and not spec.is_sweep
    place = slurm.place() if attachable else None
    shared = place if place and flags["procs"] is None and join.shares_run(spec, place) else None
    attached = None if viewing.detach or viewing.tui else place
    stdin = input_for(spec, in_slurm_task=bool(shared or attached))
    with last_in_queue(spec) if flags["queue"] else nullcontext(spec) as spec:
        if shared:
            folder = join.join(spec, shared)
        elif attached:
            folder = create_run(spec)
            join.start_attached(folder, 0, attached.local_rank)
        else:
            folder = start_run(spec, stdin)
    if shared:
        return viewing.wait_for_rank(folder, shared.rank, join.start_attached(folder, shared.rank, shared.local_rank))
    return viewing.show(folder)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--tensorboard",
    metavar="DIR",
    type=FILE,
    help="Follow the scalars and images in this folder instead of the output.",
)
@click.option("--pattern", multiple=True, metavar="REGEX", help="Read metrics from its output by named groups.")
@click.option("--metric", metavar="NAME", help="The metric that says how good the model is, such as val_dice.")
@click.option("--no-hooks", is_flag=True, help="Don't profile it from inside.")
@click.option("--no-masks", is_flag=True, help="Keep no sample images in the run.")
@launch_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, shell_complete=FILE.shell_complete)
def run(
    command: tuple[str, ...], tensorboard: Path | None, pattern: tuple[str, ...], no_hooks: bool, **flags: Any
) -> int:
    """Run your own command, unmodified: segtui run -- python train.py"""
    from segtui.config.presets import Preset
    from segtui.workloads.command.options import name_of

    values = {
        "workload": "command",
        "options.command": list(command),
        "options.patterns": list(pattern),
        "options.metric": flags.pop("metric"),
        "options.hooks": not no_hooks,
        "options.masks": not flags.pop("no_masks"),
        "options.tensorboard": tensorboard and str(tensorboard),
    }
    preset = Preset(name_of(command)).override(values)
    return launch_preset(preset, flags, own_exit_code=True)


@click.command()
@click.argument("pid", type=click.IntRange(min=1, max=2**31 - 1))
@click.option("--tensorboard", metavar="DIR", type=FILE, help="Follow the scalars and images in this folder.")
@click.option("--no-masks", is_flag=True, help="Keep none of its images in the run.")
@limit_options
@viewing_options
def watch(pid: int, tensorboard: Path | None, **flags: Any) -> int:
    """Record a process tree that is already running.

    Stopping the run ends the recording and leaves the process alone. Only a limit that you set ends the process.
    """
    from dataclasses import asdict

    import psutil

    from segtui.cli.viewing import Viewing
    from segtui.config.overrides import apply_flags
    from segtui.config.paths import typed_path
    from segtui.config.presets import Preset
    from segtui.config.resolve import limits_of
    from segtui.launch.start import start_run
    from segtui.record.storage.identity import Identity
    from segtui.record.storage.spec import WATCH, Spec

    viewing = Viewing.from_flags(flags)
    try:
        name, identity = psutil.Process(pid).name(), Identity.of(pid)
    except psutil.Error:
        name, identity = "", None
    if identity is None or pid == os.getpid():
        raise InputError(f"There is no running process {pid} that you may watch.", "`ps` or `nvidia-smi` shows PIDs.")
    spec = Spec(
        WATCH,
        name=flags["name"] or f"{name} {pid}",
        options={
            "process": asdict(identity),
            "tensorboard": tensorboard and typed_path(str(tensorboard), Path.cwd()),
            "masks": not flags["no_masks"],
        },
        limits=limits_of(apply_flags(Preset(WATCH), flags)),
        headline=["loss", "items_per_s"],
        on_end=flags["on_end"] or None,
    )
    return viewing.show(start_run(spec))


@click.command()
@click.argument("folder", metavar="RUN", type=RUN)
@click.argument("arguments", metavar="[ARGUMENTS]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--yes", "-y", is_flag=True, help="Start your own command again without asking.")
@click.option("--current-env", is_flag=True, help="Run it with this shell's variables, not those of its start.")
@viewing_options
def resume(folder: RunFolder, arguments: tuple[str, ...], yes: bool, current_env: bool, **flags: Any) -> int:
    """Continue a run that was stopped, failed or was lost.

    ARGUMENTS are added to your own command, to make it go on from its checkpoint: segtui resume RUN -- --resume last.pt
    """
    from segtui.cli.notices import confirmed, input_for, say, tell_of_leftovers
    from segtui.cli.viewing import Viewing
    from segtui.launch import control
    from segtui.launch.resumption import plan_resume

    if arguments and "--" not in sys.argv:
        raise InputError(
            f'resume takes one run, but "{arguments[0]}" follows it.', "Put -- before a script's arguments."
        )
    viewing, plan = Viewing.from_flags(flags), plan_resume(folder, current_env, arguments)
    if plan.risk and not yes:
        risk = plan.risk
        if plan.takes_arguments and not folder.resume_arguments():
            risk += f" Give its own resume arguments, as in `segtui resume {folder.id} -- --resume last.pt`."
        if not confirmed(Unconfirmed(risk, "To start it all the same, add --yes."), "Start it?"):
            raise click.Abort
    tell_of_leftovers(folder)
    control.resume(folder, input_for(folder.spec()), arguments=arguments, current_env=current_env)
    if plan.remark:
        say(plan.remark)
    return viewing.show(folder)
