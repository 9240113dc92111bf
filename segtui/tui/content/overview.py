"""What the home screen says of the machine, and of the preset or the run under the cursor."""

from __future__ import annotations

import shlex

from segtui.record.state.attempt import Check
from segtui.report.summary import best_of
from segtui.tui.content.banner import check_lines, figures, heading
from segtui.tui.content.pages import setting
from segtui.tui.content.usage import free_gpus, strip
from segtui.tui.state.catalogue import ListedPreset
from segtui.tui.state.history import ListedRun
from segtui.tui.state.usage import UsageSnapshot
from segtui.tui.text.styled import Line, clickable, hanging, ink, pairs, sections, wrap
from segtui.tui.text.styles import ACCENT, BAD, BOLD, MUTED, WARN


def home_heading(snapshot: UsageSnapshot | None, width: int) -> list[Line]:
    free = free_gpus(snapshot.usage) if snapshot else []
    machine = [clickable(line, "app.top") for line in strip(snapshot.usage, width)] if snapshot else [[]]
    return [heading("", ["train and run segmentation models"], free, width), *machine]


def offer_details(offer: ListedPreset, width: int) -> list[Line]:
    mark = ink("○ ", WARN) if offer.fillable else ink("✗ ", BAD)
    reason = f"{str(offer.why_not).rstrip('.')}. Enter opens the form." if offer.fillable else offer.why_not
    why = hanging([mark], reason, width, WARN if offer.fillable else BAD) if reason else []
    if (preset := offer.preset) is None:
        return why
    settings = {key.removeprefix("options."): value for key, value in preset.values.items() if key != "description"}
    command = f"segtui --preset {shlex.quote(offer.name)}" if preset.path else "segtui run -- COMMAND"
    return sections(
        ("", wrap(preset.description, width) if preset.description else []),
        ("", why),
        ("", hanging([ink("$ ", MUTED)], command, width, ACCENT)),
        ("", pairs(((name, setting(value)) for name, value in settings.items()), width)),
    )


def run_details(entry: ListedRun, width: int) -> list[Line]:
    if (result := entry.result) is None:
        return wrap(entry.problem, width, BAD)
    cause = result["cause"]
    why = wrap(cause["message"], width, BOLD) + wrap(cause["advice"], width, MUTED) if cause else []
    options = {name: setting(value) for name, value in result["options"].items() if value not in (None, [])}
    score = result.get("score")
    best = wrap(f"{score['name']}: {best_of(score)}", width, MUTED) if score and score["best"] is not None else []
    swept = [variant["options"] for variant in result.get("variants") or []]
    for name in swept[0] if swept else ():
        options[name] = ", ".join(dict.fromkeys(setting(each.get(name)) for each in swept))
    return sections(
        ("", why),
        ("", figures(list(result["headline"].items()), width) + best),
        ("", check_lines([Check(**check) for check in result["checks"]], width)),
        ("", pairs(options.items(), width)),
        ("Settings", pairs(((name, setting(value)) for name, value in entry.settings.items()), width)),
    )
