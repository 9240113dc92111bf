"""Tables of what a user types: commands and flags from click, the built-in presets, and the dashboard's keys."""

import re
from collections.abc import Iterable

import click

from scripts.reference.markdown import table
from segtui.cli.launch import launch_options, limit_options, viewing_options
from segtui.cli.main import cli
from segtui.config.presets import built_in_folder, load_preset
from segtui.tui.screens.help import KEYS, LABEL_KEYS, REVIEW_KEYS, VOLUME_KEYS

# The launch flags include both the other sets.
FLAG_SETS = {"launch": launch_options, "limit": limit_options, "viewing": viewing_options}


def _flags(command: click.Command) -> dict[str, str]:
    records = (param.get_help_record(click.Context(command)) for param in command.params)
    return dict(record for record in records if record and record[0].startswith("-"))


def _flag_set(name: str) -> dict[str, str]:
    return _flags(click.command()(FLAG_SETS[name](lambda: None)))


def _listed(flags: Iterable[tuple[str, str]]) -> list[str]:
    return [f"`{flag}` {text}" for flag, text in flags]


def _row(name: str, command: click.Command) -> tuple[str, str, str]:
    arguments = command.collect_usage_pieces(click.Context(command))[1:]
    own, shared = _flags(command), []
    for each in FLAG_SETS:
        if (members := _flag_set(each)).items() <= own.items():
            own = {flag: text for flag, text in own.items() if flag not in members}
            shared.append(f"The [{each} flags](#{each}-flags).")
    # In help texts, an example follows a colon at the end of a paragraph.
    paragraphs = [" ".join(paragraph.split()) for paragraph in (command.help or "").split("\n\n")]
    text = " ".join(re.sub(r": (segtui .*)", r": `\1`.", paragraph) for paragraph in paragraphs)
    return f"`{' '.join([name, *arguments])}`", text, "<br>".join(_listed(own.items()) + shared)


def commands() -> str:
    context = click.Context(cli)
    rows = [_row(name, cli.get_command(context, name)) for name in cli.list_commands(context)]
    return table(["`segtui` and", "does", "flags"], rows)


def flags(name: str) -> str:
    included = _flag_set("limit") | _flag_set("viewing") if name == "launch" else {}
    rows = [(f"`{flag}`", text) for flag, text in _flag_set(name).items() if flag not in included]
    return table(["flag", "effect"], rows)


def presets() -> str:
    found = [load_preset(str(path)) for path in sorted(built_in_folder().glob("*.toml"))]
    rows = [(f"`{each.name}`", f"[{each.workload}](workloads.md#{each.workload})", each.description) for each in found]
    return table(["preset", "workload", "does"], rows)


def keys() -> str:
    rows = [
        (place, "<br>".join(_listed((" ".join(key.split()), text) for key, text in each.items())))
        for place, each in {
            **KEYS,
            "The review": REVIEW_KEYS,
            "The review of a volume": VOLUME_KEYS,
            "Labelling": LABEL_KEYS,
        }.items()
    ]
    return table(["where", "keys"], rows)
