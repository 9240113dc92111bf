"""What a report says, as plain text that is not yet escaped. HTML and Markdown each lay it out in their own way."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import segtui
from segtui.record.schema.documents import Result
from segtui.record.secrets.marks import each_string, redact
from segtui.record.state.code import code_facts
from segtui.record.state.run import LIVE, Rank, RunState
from segtui.record.storage.output import OutputLines
from segtui.record.storage.spec import states_results
from segtui.report.comparison.table import image_changes, paired_scores, tabulate
from segtui.report.comparison.variants import setting_text
from segtui.report.export.subject import Member, Subject
from segtui.report.profile import profile_of, profile_rows, traced_tables
from segtui.report.result_tables import leading_first, result_tables
from segtui.report.settings import settings_of, text_of
from segtui.report.summary import GPU_SCOPES, best_of, headline, status_word, trainings_rows
from segtui.report.tables import Table
from segtui.units import MISSING, counted, format_bytes, format_duration, format_number, format_value

MOST_ROWS = 100
LOG_LINES = 25
MOST_ARTIFACTS = 8

Facts = list[tuple[str, str]]


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Notice:
    tone: str  # good, bad, warning or neutral
    title: str
    text: str
    advice: str = ""


@dataclass
class Outline:
    title: str
    status: str = ""
    description: str = ""
    about: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    comparison: Table | None = None
    results: Facts = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    log: list[str] = field(default_factory=list)
    setup: dict[str, Facts] = field(default_factory=dict)  # hardware, versions and options that all runs share
    signature: str = ""


def _date(t: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(t))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    notes = [f"The JSON export has {len(rows) - MOST_ROWS:,} more."] if len(rows) > MOST_ROWS else []
    return Table(list(header), [list(row) for row in rows[:MOST_ROWS]], notes)


def _setup(member: Member) -> dict[str, dict[str, str]]:
    result = member.result
    limits = member.state.spec.limits if member.state else {}
    device = {} if result["device"] == "auto" else {"device": result["device"]}  # a command chooses its own, unseen
    hardware = {key: value for key, value in (device | result["hardware"]).items() if key != "gpu_uuid"}
    return {
        "Hardware": {key.removesuffix("_bytes"): format_value(key, value) for key, value in hardware.items()},
        "Versions": {key: str(value) for key, value in result["versions"].items()} | code_facts(result.get("code")),
        "Options": {"workload": result["workload"]}
        | {key: setting_text(key, value) or '""' for key, value in result["options"].items()}
        | {f"limits.{key}": format_value(key, value) for key, value in limits.items()},
        "Settings": {
            key: text_of(value) or '""' for key, value in settings_of(result["workload"], result["results"]).items()
        },
    }


def _add_setup(outline: Outline, subject: Subject) -> None:
    """What all runs share is said once, and what differs in a table. A run that died early may lack some facts."""
    members = subject.members or ([subject.own] if subject.own else [])
    setups = [_setup(member) for member in members]
    differing = []
    for title in ("Hardware", "Versions", "Options", "Settings"):
        outline.setup[title] = []
        for key in dict.fromkeys(key for setup in setups for key in setup[title]):
            told = [
                setup[title].get(key)
                for setup, member in zip(setups, members, strict=True)
                if key in setup[title] or member.result["status"] == "ok"
            ]
            if len(set(told)) == 1:
                outline.setup[title].append((key, str(told[0])))
            else:
                differing.append((title, key))
    if not outline.setup["Settings"]:
        del outline.setup["Settings"]
    if differing:
        rows = [
            (member.label, *(setup[title].get(key, MISSING) for title, key in differing))
            for member, setup in zip(members, setups, strict=True)
        ]
        outline.tables["What differs"] = _table(["variant", *(key for _, key in differing)], list(dict.fromkeys(rows)))


def _figures(result: Result) -> Iterator[Figure]:
    stated = result["headline"] if states_results(result["workload"]) else {}
    if (score := result.get("score")) and not stated:
        yield Figure(score["name"], format_value(score["name"], score["last"]), best_of(score))
    for key, value in stated.items():
        random = "random weights" if result["options"].get("weights") == "random" else ""
        yield Figure(key.removesuffix(".median"), format_value(key, value), random)
    if result["duration_s"] is not None:
        yield Figure("Duration", format_duration(result["duration_s"]), "so far" if result["status"] in LIVE else "")
    if (ram := result["peak"]["ram_bytes"]) is not None:
        yield Figure("Peak RAM", format_bytes(ram), f"{str(result['ram_kind'] or 'sum').upper()} of all processes")
    if (gpu := result["peak"]["gpu_bytes"]) is not None:
        yield Figure("Peak GPU memory", format_bytes(gpu), GPU_SCOPES.get(result["gpu_scope"] or "", ""))
    if loss := result["metrics"]["loss"]:
        yield Figure("Last loss", format_number(float(loss["last"])), f"from {format_number(float(loss['first']))}")
    if (fps := result["metrics"]["fps"]) and not stated and not result.get("stall"):  # a workload states its own
        yield Figure("Mean speed", format_number(fps["mean"]), result.get("fps_unit") or "items/s")


def _notices(result: Result, *, with_checks: bool) -> Iterator[Notice]:
    if result["status"] in LIVE:
        yield Notice("warning", "Not finished", f"It was still {result['status']} when this was written.")
    if (cause := result["cause"]) and cause["kind"] != "check":
        stopped = result["status"] == "stopped"
        title = cause["kind"] if cause["kind"] == result["status"] else f"{result['status']}: {cause['kind']}"
        last = f" Last seen: {format_value('last', cause['last'])}." if cause.get("last") and not stopped else ""
        yield Notice("warning" if stopped else "bad", title.capitalize(), cause["message"], cause["advice"] + last)
    for check in sorted(result["checks"], key=lambda check: check["passed"]) if with_checks else ():
        tone, word = ("good", "Passed") if check["passed"] else ("bad", "Failed")
        if check.get("skipped"):
            tone, word = "neutral", "Skipped"
        yield Notice(tone, f"{word}: {check['name']}", check["message"])
    yield from (Notice("warning", "Warning", text) for text in result["warnings"])


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and "median" not in value


def _add_results(outline: Outline, results: Mapping[str, Any], prefix: str = "") -> None:
    """A list or table of records gets a table of its own, and other nesting becomes dotted names."""
    tables = result_tables({prefix + key: value for key, value in results.items()}, MOST_ROWS)
    for key, value in results.items():
        name = prefix + key
        if name in tables:
            outline.tables[name] = tables[name]
        elif _is_record(value) and all(map(_is_record, value.values())):
            keys = list(dict.fromkeys(key for record in value.values() for key in record))
            rows = [[label, *(format_value(f"{name}.{key}", value[label].get(key)) for key in keys)] for label in value]
            outline.tables[name] = _table(["", *keys], rows)
        elif _is_record(value):
            _add_results(outline, value, f"{name}.")
        else:
            outline.results.append((name, format_value(name, value)))


def _relative(value: Any, folder: str) -> Any:
    """Paths inside the run mean little to a reader elsewhere, and crowd out the figures."""
    return each_string(value, lambda text: text.removeprefix(f"{folder}/"))


def _log(state: RunState) -> list[str]:
    """The end of the output of the first rank that did not end well."""
    ended = next((rank.attempt for rank in state.ranks if rank.status in ("failed", "lost")), None)
    if ended is None:
        return []
    output = OutputLines(state.folder.attempt(ended.rank, ended.number).output, LOG_LINES)
    output.poll()
    return [redact(line) for line in output.lines[-LOG_LINES:]]


def _rank_row(rank: Rank) -> list[str]:
    attempt, done = rank.attempt, rank.attempt.done
    host = attempt.supervisor.host if attempt.supervisor else ""
    return [str(attempt.rank), rank.status, host, format_number(rank.rate), format_number(done and int(done))]


def _add_run(outline: Outline, result: Result, state: RunState) -> None:
    outline.figures = list(_figures(result))
    results = _relative(result["results"], result["dir"])
    if profile := profile_of(result["workload"], result["results"]):
        del results["profile"]
        rows = trainings_rows(result) + profile_rows(profile, stalled=bool(result.get("stall")))
        outline.tables |= traced_tables(profile)
        outline.results += [(name, line.strip()) for name, text in rows for line in text.splitlines()]
    if states_results(result["workload"]):
        _add_results(outline, leading_first(results))
    named = [*result["results"].values(), *(str(path) for path, _ in state.previews)]
    artifacts = _relative([path for path in result["artifacts"] if path not in named], result["dir"])
    if artifacts:
        more = [f"and {len(artifacts) - MOST_ARTIFACTS} more"] if len(artifacts) > MOST_ARTIFACTS else []
        outline.results.append(("artifacts", ", ".join(artifacts[:MOST_ARTIFACTS] + more)))
    if len(state.ranks) > 1:
        ranks = [_rank_row(rank) for rank in state.ranks]
        outline.tables["Ranks"] = _table(["rank", "status", "host", result.get("fps_unit") or "items/s", "done"], ranks)
    outline.log = _log(state)


def _runs(members: Sequence[Member]) -> Table:
    columns = {
        "run": [member.result["id"] + ("" if member.state else " (deleted)") for member in members],
        "variant": [member.label for member in members],
        "status": [status_word(member.result) for member in members],
        "duration": [format_duration(member.result["duration_s"]) for member in members],
        "peak RAM": [format_bytes(member.result["peak"]["ram_bytes"]) for member in members],
    }
    if any(headlines := [headline(member.result) for member in members]):
        columns["result"] = headlines
    return _table(list(columns), list(zip(*columns.values(), strict=True)))


def outline_of(subject: Subject) -> Outline:
    outline = Outline(subject.title, signature=f"Exported by segtui {segtui.__version__} on {_date(time.time())}.")
    if subject.own and (state := subject.own.state):
        result = subject.own.result
        outline.status, outline.description = status_word(result), state.spec.description
        outline.about = [result["id"], result["workload"], _date(state.started or state.spec.created)]
        # A sweep's one check is its gate, which the comparison states.
        outline.notices = list(_notices(result, with_checks=not subject.comparison))
        if not subject.comparison:
            _add_run(outline, result, state)
    if subject.comparison and (scores := paired_scores(subject.comparison)):
        outline.tables |= {"Masks, paired by image": scores, **image_changes(subject.comparison)}
    _add_setup(outline, subject)
    if subject.comparison:
        outline.about += [counted(len(subject.variants), "variant"), counted(len(subject.members), "run")]
        outline.comparison = tabulate(subject.comparison)
        if subject.members:
            outline.tables["Runs"] = _runs(subject.members)
    return outline
