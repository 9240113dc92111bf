"""What to say about a command line that does not parse."""

from __future__ import annotations

import shutil
from collections.abc import Collection

import click

from segtui.errors import InputError, did_you_mean

_SYNONYMS = {"ls": "list", "ps": "list", "status": "show", "kill": "stop", "delete": "rm", "remove": "rm"}


def no_such_command(word: str, commands: Collection[str], after_preset: bool) -> InputError:
    from segtui.config.presets import list_presets

    if word.startswith(("\N{EN DASH}", "\N{EM DASH}")):
        return InputError(f'"{word}" starts with a long dash.', f"Type two hyphens: --{word[1:].lstrip('-')}.")
    if after_preset:
        return InputError(f'"{word}" belongs to no option.', "Write each setting as --set KEY=VALUE, and quote spaces.")
    if word.lower() in list_presets() or word.lower().endswith(".toml"):
        advice = f"To run that preset, use `segtui --preset {word}`."
    elif word in ("help", "version"):
        advice = f"Use `segtui --{word}`."
    elif guess := did_you_mean(_SYNONYMS.get(word, word), commands, likeness=0.7):
        advice = guess
    elif word.endswith(".py") or shutil.which(word):
        advice = "To run your own, use `segtui run -- python train.py`."
    else:
        advice = "See `segtui --help`."
    return InputError(f'There is no command "{word}".', advice)


def bad_usage(error: click.ClickException) -> InputError:
    ctx = error.ctx if isinstance(error, click.UsageError) else None
    if isinstance(error, click.NoSuchOption) and ctx and (advice := _instead_of(error.option_name, ctx)):
        return InputError(f"`{ctx.command_path}` has no option {error.option_name}.", advice)
    return InputError(
        " ".join(error.format_message().split()), f"See `{ctx.command_path if ctx else 'segtui'} --help`."
    )


def _instead_of(flag: str, ctx: click.Context) -> str:
    """Click's own guess is of no use for a workload's option that was typed as a flag."""
    flags = [name for param in ctx.command.params for name in param.opts]
    if guess := did_you_mean(flag.replace("_", "-"), flags, likeness=0.85):
        return guess
    if flag == "--preset":
        return "To run a preset, name no command: `segtui --preset NAME`."
    if ctx.parent is None and flag.startswith("--"):
        return f"If it is an option of the workload, write --set {flag[2:]}=VALUE. See `segtui --help`."
    return ""
