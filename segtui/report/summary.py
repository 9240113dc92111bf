"""Results as plain text: one run's summary, and the list of runs."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Mapping, Sequence
from typing import Any

from segtui.config.install import how_to_start
from segtui.record.schema.documents import Result, Score
from segtui.record.storage.output import clean
from segtui.record.storage.spec import states_results
from segtui.report.comparison.table import comparison_text, sweep_verdict
from segtui.report.profile import profile_of, profile_rows, stall_words, traced_tables
from segtui.report.result_tables import leading_first, result_tables
from segtui.report.settings import cell_of, differing, settings_of
from segtui.report.tables import columns, table_text
from segtui.units import format_bytes, format_duration, format_number, format_value

MOST_ARTIFACTS = 6
MOST_ROWS = 40
MOST_IMAGES = MOST_TRACED = 6
MOST_SETTINGS = 4  # columns of a list of runs
LONGEST_VALUE = 400
LONGEST_HEADLINE = 120
LAST = {
    "loss": "loss",
    "fps": "speed",
    "ram_bytes": "RAM",
    "ram_limit_bytes": "RAM ceiling",
    "gpu_bytes": "GPU memory",
    "shm_bytes": "/dev/shm",
}
GPU_SCOPES = {"device": "device-wide", "torch": "reserved by torch"}


def status_word(result: Result) -> str:
    if not result["supervised"]:
        return "unsupervised"
    return "stalled" if result.get("stall") else result["status"]


def best_of(score: Score) -> str:
    """`best 0.71 at step 400`, with as much as is known of when."""
    if score["best"] is None:
        return ""
    step, epoch = score["best_step"], score["best_epoch"]
    when = f" at step {step:,}" if step is not None else "" if epoch is None else f" in epoch {epoch:g}"
    return f"best {format_value(score['name'], score['best'])}{when}"


def headline(result: Result) -> str:
    """A run's outcome in a few words."""
    if stall := result.get("stall"):
        return stall_words(stall).removeprefix("stalled ")
    if result["cause"] and result["status"] != "stopped":
        return str(result["cause"]["kind"])
    if result["status"] == "ok" and (comparison := result.get("comparison")):
        return sweep_verdict(comparison)
    figures = [f"{key.removesuffix('.median')} {format_value(key, value)}" for key, value in result["headline"].items()]
    if (score := result.get("score")) and next(iter(result["headline"]), "") == score["name"] and best_of(score):
        figures[0] += f" ({best_of(score)})"
    if figures and result["options"].get("weights") == "random":
        figures.append("random weights")
    if (profile := profile_of(result["workload"], result["results"])) and profile["verdict"]:
        figures.append(profile["verdict"])
    return ", ".join(figures) or (result["progress"]["phase"] if result["status"] in ("running", "queued") else "")


def news_of(result: Result) -> str:
    """How a run ended or stalled, on one line, for a notification."""
    if stall := result.get("stall"):
        return f"{result['id']} {stall_words(stall)}"
    took = "" if result["duration_s"] is None else f" after {format_duration(result['duration_s'])}"
    verb = {"ok": "ended well", "lost": "was lost", "unavailable": "could not run"}.get(result["status"])
    detail = result["cause"]["message"] if result["cause"] and result["status"] != "stopped" else headline(result)
    text = f"{result['id']} {verb or result['status']}{took}" + f": {detail}" * bool(detail)
    return " ".join(text.split())[:LONGEST_VALUE]


def last_seen(figures: Mapping[str, Any]) -> str:
    """A cause's last figures in words."""
    parts = [str(figures["phase"])] if "phase" in figures else []
    if "done" in figures:
        parts.append(
            "step " + " of ".join(format_value(key, figures[key]) for key in ("done", "total") if key in figures)
        )
    return ", ".join(
        parts + [f"{label} {format_value(key, figures[key])}" for key, label in LAST.items() if key in figures]
    )


def _last_and_best(score: Score) -> str:
    return ", ".join(filter(None, (f"{format_value(score['name'], score['last'])} at last", best_of(score))))


def trainings_rows(result: Result) -> list[tuple[str, str]]:
    if not (trainings := result.get("trainings")):
        return []
    each = [f"{number}: {_last_and_best(score)}" for number, score in enumerate(trainings, 1) if score]
    return [("trainings", "\n".join([f"{len(trainings)}, of which the last gives the score and the loss", *each]))]


def _measured(result: Result) -> list[tuple[str, str]]:
    peak, loss, fps = result["peak"], result["metrics"]["loss"], result["metrics"]["fps"]
    rows = []
    if (score := result.get("score")) and not states_results(result["workload"]):
        rows.append((score["name"], _last_and_best(score)))
    rows += trainings_rows(result)
    if peak["ram_bytes"] is not None:
        rows.append(
            ("peak RAM", f"{format_bytes(peak['ram_bytes'])} ({str(result['ram_kind']).upper()} of all its processes)")
        )
    if peak["gpu_bytes"] is not None:
        scope = GPU_SCOPES.get(result["gpu_scope"] or "")
        rows.append(("peak GPU", format_bytes(peak["gpu_bytes"]) + (f" ({scope})" if scope else "")))
    if loss:
        first, last = (format_number(float(loss[key])) for key in ("first", "last"))
        rows.append(("loss", f"{first} at first, {last} at last, {format_number(loss['min'])} at best"))
    # A workload states its own speed, phase by phase, and a stalled job has none.
    if fps and not states_results(result["workload"]) and not result.get("stall"):
        rows.append(("speed", f"{format_number(fps['mean'])} {result.get('fps_unit') or 'items/s'} on average"))
    return rows


def summary(result: Result) -> str:
    took = "" if result["duration_s"] is None else f" after {format_duration(result['duration_s'])}"
    device = "" if result["device"] == "auto" else f" on {result['device']}"
    lines = [clean(f"{result['id']}: {status_word(result)}{took} ({result['workload']}{device})")]
    rows: list[tuple[str, str]] = []
    if (cause := result["cause"]) and cause["kind"] != "check":  # a failed check has its own row
        rows.append((cause["kind"], f"{cause['message']}\n{cause['advice']}".strip()))
        if cause["last"] and result["status"] != "unavailable" and cause["kind"] != "bad-input":
            rows.append(("last seen", last_seen(cause["last"])))
    rows += _measured(result)
    stated = leading_first(result["results"]) if states_results(result["workload"]) else {}
    if profile := profile_of(result["workload"], result["results"]):
        rows += profile_rows(profile, stalled=bool(result.get("stall")))
        stated.pop("profile", None)
    tables = result_tables(stated, MOST_ROWS, MOST_IMAGES)
    tables |= traced_tables(profile, MOST_TRACED) if profile else {}
    shown = {key: format_value(key, value) for key, value in stated.items() if key not in tables}
    rows += [(key, text if len(text) <= LONGEST_VALUE else "(see --json)") for key, text in shown.items()]
    for check in result["checks"]:
        word = "skipped" if check.get("skipped") else "passed" if check["passed"] else "FAILED"
        rows.append((word, f"{check['name']}: {check['message']}"))
    rows += [("warning", text) for text in result["warnings"]]
    if artifacts := [path for path in result["artifacts"] if path not in result["results"].values()]:
        more = [f"and {len(artifacts) - MOST_ARTIFACTS} more"] if len(artifacts) > MOST_ARTIFACTS else []
        rows.append(("artifacts", "\n".join(artifacts[:MOST_ARTIFACTS] + more)))
    for name, table in tables.items():  # before the figures and warnings, which then stay on the screen
        text = table_text(table, margin=4).replace("\n\n", "\n")
        lines.append(f"  {clean(name)}\n{textwrap.indent(text, '    ')}\n")
    lines.append(columns([*rows, ("folder", result["dir"])], indent="  "))
    if comparison := result.get("comparison"):
        lines += ["", comparison_text(comparison)]
    return "\n".join(lines)


def listing(results: Sequence[Result]) -> str:
    if not results:
        return f"No runs yet. {how_to_start()}"
    settings = [settings_of(result["workload"], result["results"]) for result in results]
    names = differing(settings)[:MOST_SETTINGS]
    rows = [
        (
            result["id"],
            status_word(result),
            result["workload"],
            result["device"],
            time.strftime("%Y-%m-%d %H:%M", time.localtime(result["created"])),
            "" if result["duration_s"] is None else format_duration(result["duration_s"]),
            *(cell_of(own, name) for name in names),
            textwrap.shorten(headline(result), LONGEST_HEADLINE, placeholder=" ..."),
        )
        for result, own in zip(results, settings, strict=True)
    ]
    return columns([("ID", "STATUS", "WORKLOAD", "DEVICE", "STARTED", "TOOK", *names, "RESULT"), *rows])
