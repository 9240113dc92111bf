"""The `segtui` command, and the one place where errors become messages and exit codes."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

import segtui
from segtui.cli.arguments import complete_preset, print_json
from segtui.cli.dashboard import open_dashboard
from segtui.cli.launch import launch_options, launch_preset
from segtui.cli.mistakes import bad_usage, no_such_command
from segtui.cli.streams import prepare_streams
from segtui.config.install import not_installed
from segtui.errors import ExitCode, InputError, SegtuiError, UnavailableError

COMMANDS = {
    "check-data": "shortcuts:check_data",
    "train": "shortcuts:train",
    "predict": "shortcuts:predict",
    "label": "label:label",
    "evaluate": "shortcuts:evaluate",
    "run": "launch:run",
    "probe": "probe:probe",
    "watch": "launch:watch",
    "attach": "runs:attach",
    "list": "runs:list_",
    "show": "runs:show",
    "logs": "runs:logs",
    "stack": "runs:stack",
    "stop": "runs:stop",
    "resume": "launch:resume",
    "rm": "runs:rm",
    "review": "review:review",
    "flags": "review:flags",
    "compare": "runs:compare_",
    "export": "export:export",
    "presets": "presets:presets",
    "sample-data": "sample_data:sample_data",
    "top": "machine:top",
    "doctor": "machine:doctor",
    "self-test": "shortcuts:self_test",
    "completion": "presets:completion",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name].partition(":")
        return getattr(importlib.import_module(f"segtui.cli.{module}"), name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            raise no_such_command(args[0], COMMANDS, after_preset=ctx.params["preset"] is not None)
        return super().resolve_command(ctx, args)


@click.group(
    cls=Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="RUN is an id, a unique prefix, `last` or a run folder. Exit codes: 0 ok, 1 the run or a check failed, "
    "2 bad usage or input, 3 device, model or dependency unavailable, 130 stopped.",
)
@click.option("--preset", metavar="NAME|FILE", shell_complete=complete_preset, help="Run this preset.")
@launch_options
@click.version_option(segtui.__version__, "--version", message="segtui %(version)s")
@click.pass_context
def cli(ctx: click.Context, preset: str | None, **flags: Any) -> None:
    """Train and run segmentation models, and watch them live.

    With no arguments it opens the dashboard. Try `segtui --preset quickstart --tui`, or put your own script under it
    with `segtui run -- python train.py`.
    """
    given = [
        param.opts[0]
        for param in ctx.command.params
        if param.name and ctx.get_parameter_source(param.name) is click.core.ParameterSource.COMMANDLINE
    ]
    if ctx.invoked_subcommand:
        if given:
            raise InputError(f"{given[0]} can't come before `{ctx.invoked_subcommand}`.", "Put options after it.")
    elif preset is not None:
        ctx.exit(launch_preset(preset, flags))
    elif set(given) - {"--tui"}:
        raise InputError(f"{given[0]} needs --preset.", "`segtui presets` lists them.")
    else:
        open_dashboard(None)


def _fail(error: SegtuiError) -> NoReturn:
    from segtui.record.storage.output import clean

    arguments = sys.argv[1 : sys.argv.index("--") if "--" in sys.argv else None]
    if "--json" in arguments:
        status = "unavailable" if isinstance(error, UnavailableError) else "failed"
        cause = {"kind": error.kind, "message": error.message, "advice": error.advice}
        print_json({"schema": 1, "id": None, "dir": None, "status": status, "cause": cause})
    click.echo(clean(f"segtui: {error}"), err=True)
    sys.exit(error.exit_code)


def _require_folder() -> None:
    try:
        Path.cwd()
    except FileNotFoundError:
        raise InputError("The current folder has been deleted.", "Change to one that exists.") from None


def main() -> NoReturn:
    prepare_streams()
    try:
        _require_folder()
        sys.exit(cli.main(prog_name="segtui", standalone_mode=False) or 0)
    except SegtuiError as error:
        _fail(error)
    except ModuleNotFoundError as error:
        _fail(not_installed(error))
    except click.ClickException as error:
        _fail(bad_usage(error))
    except (click.Abort, KeyboardInterrupt):
        sys.exit(ExitCode.STOPPED)
    except OSError as error:
        with contextlib.suppress(OSError):
            _fail(SegtuiError(f"{error.filename or 'Input or output failed'}: {error.strerror or error}."))
        os._exit(ExitCode.FAILED)  # the terminal has gone, and flushing to it would fail again
