"""A comparison as plain text cells, for the terminal, the dashboard and exports to lay out each in its own way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from segtui.record.schema.documents import Comparison, ComparisonRow, Gain, Quality, Ratio, Speed
from segtui.record.storage.output import clean
from segtui.report.settings import cell_of, differing
from segtui.report.tables import Table, table_text
from segtui.units import MISSING, counted, format_number, format_value, some_names

MOST_IMAGES, MOST_SETTINGS = 5, 6
LONGEST_REPEATED = 14  # a longer name of a metric heads only its own column
NOTABLE = 0.05  # a change of quality by this share is worth more room than the speed ratio
TOO_FEW = "not enough runs"  # with one a side there is no interval. In JSON the verdict stays "no clear difference".


class TableColumn(NamedTuple):
    role: str  # by which a narrow screen chooses what to leave out
    heading: str
    cells: list[str]


def quality_leads(comparison: Comparison) -> bool:
    return comparison["quality"].get("leads", False)


def has_moved(quality: Quality) -> bool:
    """Whether it differs from the baseline's clearly, or by much."""
    return quality.get("verdict") in ("better", "worse") or abs((quality["ratio"] or 1) - 1) > NOTABLE


def quality_title(comparison: Comparison) -> str:
    return "best " * comparison["quality"].get("best", False) + _title(comparison["quality"]["name"])


def comparison_columns(comparison: Comparison) -> list[TableColumn]:
    """Those with nothing to show are left out, but for the speed's."""
    rows, base, quality = comparison["rows"], comparison["baseline"], comparison["quality"]["name"]
    baseline, speed, title = (
        None if base is None else rows[base],
        comparison["speed"]["name"],
        quality_title(comparison),
    )

    def column(role: str, heading: str, cell: Callable[[ComparisonRow], str]) -> list[TableColumn]:
        cells = [_one_line(cell(row)) for row in rows]
        wanted = role.startswith("speed") or set(cells) - {"", MISSING}
        return [TableColumn(role, _one_line(heading), cells)] if wanted else []

    def peak(memory: str, key: Literal["ram_bytes", "gpu_bytes"]) -> list[TableColumn]:
        value = column("other", f"peak {memory}", lambda row: format_value(key, row[key]["value"]))
        return value + column("ratio", f"{memory} ratio (95%)", lambda row: _ratio(row[key]))

    def setting(name: str) -> list[TableColumn]:
        return column("setting", name, lambda row: cell_of(row.get("settings", {}), name))

    def figure(name: str) -> list[TableColumn]:
        return column("other", _title(name), lambda row: format_value(name, row["figures"].get(name)))

    other: Literal["last", "best"] = "last" if comparison["quality"].get("best") else "best"
    change = f"{title} change (95%)" if len(title) <= LONGEST_REPEATED else "change (95%)"
    of_quality = [
        *column("quality", title, lambda row: format_value(quality, row["quality"]["value"])),
        *column("other quality", other, lambda row: format_value(quality, row["quality"].get(other))),
        *column("quality change", change, lambda row: _change(row["quality"])),
        *column("quality verdict", "quality verdict", lambda row: _quality_verdict(row, baseline)),
    ]
    of_speed = [
        *column("speed", comparison["speed"].get("unit") or _title(speed), lambda row: _speed(speed, row["speed"])),
        *column("speed ratio", "speed ratio (95%)", lambda row: "1" if row is baseline else _ratio(row)),
        *column("speed verdict", "speed verdict", lambda row: "baseline" if row is baseline else _verdict(row)),
    ]
    return [
        TableColumn("variant", "variant", [_one_line(row["label"]) for row in rows]),
        *column("runs", "runs", lambda row: f"{row['processes']}/{row['planned']}"),
        *(each for name in _differing_settings(comparison)[:MOST_SETTINGS] for each in setting(name)),
        *(of_quality + of_speed if quality_leads(comparison) else of_speed + of_quality),
        *peak("RAM", "ram_bytes"),
        *peak("GPU", "gpu_bytes"),
        *(each for name in dict.fromkeys(name for row in rows for name in row["figures"]) for each in figure(name)),
    ]


def _differing_settings(comparison: Comparison) -> list[str]:
    """But for those that a sweep sets, which name its variants."""
    rows = comparison["rows"]
    return [name for name in differing(row.get("settings", {}) for row in rows) if name not in rows[0]["options"]]


def tabulate(comparison: Comparison) -> Table:
    """A row for each variant."""
    columns = comparison_columns(comparison)
    rows = [list(row) for row in zip(*(each.cells for each in columns), strict=True)]
    return Table([each.heading for each in columns], rows, [_one_line(note) for note in _notes(comparison)])


def paired_scores(comparison: Comparison) -> Table | None:
    """For evaluations that were paired by image. Its rows are the comparison's."""
    pairs = [paired for row in comparison["rows"] if (paired := row["quality"].get("paired"))]
    if not pairs:
        return None
    rows = []
    for index, row in enumerate(comparison["rows"]):
        quality, paired = row["quality"], row["quality"].get("paired")
        verdict = "baseline" if index == comparison["baseline"] else quality.get("verdict") or MISSING
        gain = _gain(paired) if paired else ""
        counts = [f"{paired['images_better']:,}", f"{paired['images_worse']:,}"] if paired else ["", ""]
        rows.append([_one_line(row["label"]), format_number(quality["value"]), gain, verdict, *counts])
    count = counted(pairs[0]["images"], _paired_by(comparison))
    notes = [f"Masks are paired on {count}. Up and down count those that gained and lost."]
    if pairs[0]["low"] is None:
        notes.append("One image or volume can't tell a difference from luck.")
    return Table(["variant", comparison["quality"]["name"], "gain (95%)", "masks", "up", "down"], rows, notes)


def _paired_by(comparison: Comparison) -> str:
    stated = (paired.get("by") for row in comparison["rows"] if (paired := row["quality"].get("paired")))
    return next(stated, None) or ("case" if comparison["quality"]["name"] == "case_dice" else "image")


def _object_changes(comparison: Comparison) -> dict[str, Table]:
    """The three scores of objects, of each evaluation that was paired on them."""
    tables = {}
    for row in comparison["rows"]:
        gains = paired.get("objects", {}) if (paired := row["quality"].get("paired")) else {}
        rows = [
            [name, f"{one['baseline']:.3f}", f"{one['score']:.3f}", _gain(one), one["verdict"]]
            for name, one in gains.items()
        ]
        if rows:
            regions = comparison["quality"]["name"] not in gains
            notes = ["Where predictions do not tell objects apart, their connected regions are counted."] * regions
            header = ["score", "baseline", "this", "change (95%)", "verdict"]
            tables[_one_line(f"Objects: {row['label']}")] = Table(header, rows, notes)
    return tables


def _gain(gain: Gain) -> str:
    return _with_interval(gain["gain"], gain, "{:+.3f}".format)


def image_changes(comparison: Comparison, most: int | None = None) -> dict[str, Table]:
    """By title: how each paired evaluation's objects changed, and the images on which it gained and lost most."""
    tables = _object_changes(comparison)
    for row in comparison["rows"]:
        paired = row["quality"].get("paired")
        for word, changes in (("Gained", paired["gained"]), ("Lost", paired["lost"])) if paired else ():
            rows = [
                [_one_line(one["image"]), f"{one['baseline']:.3f}", f"{one['score']:.3f}", f"{one['gain']:+.3f}"]
                for one in changes[:most]
            ]
            if rows:
                title = _one_line(f"{word} most: {row['label']}")
                tables[title] = Table(
                    [_paired_by(comparison), "baseline", comparison["quality"]["name"], "gain"], rows, []
                )
    return tables


def comparison_text(comparison: Comparison) -> str:
    """Masks that were paired by image come first, as they are what evaluations are compared for."""
    scores, changes = paired_scores(comparison), image_changes(comparison, MOST_IMAGES)
    parts = [table_text(scores)] if scores else []
    parts += [f"{title}\n{table_text(table)}" for title, table in changes.items()]
    return "\n\n".join([*parts, table_text(tabulate(comparison))])


def _judged(row: ComparisonRow, comparison: Comparison) -> str:
    speed = f"{format_number(row['ratio'])}x the speed"
    said = f"{row['label']}: {row['verdict']}, {speed}" if row["verdict"] in ("faster", "slower") else ""
    said = said or f"{row['label']}: {speed}, {TOO_FEW + ' to tell' if row['low'] is None else 'which may be noise'}"
    quality = row["quality"].get("verdict")
    return f"{said}; {comparison['quality']['name']} is {quality}." if quality in ("better", "worse") else f"{said}."


def _repeats(comparison: Comparison) -> str:
    """`3 runs, duration 2.1 s ±4%, val iou 0.712`, for a single variant, which has nothing to be compared with."""
    (row,), speed, quality = comparison["rows"], comparison["speed"], comparison["quality"]["name"]
    parts = [counted(row["processes"], "run")]
    if row["speed"]["value"] is not None:
        parts.append(f"{speed.get('unit') or _title(speed['name'])} {_speed(speed['name'], row['speed'])}")
    if row["quality"]["value"] is not None:
        parts.append(f"{_title(quality)} {format_value(quality, row['quality']['value'])}")
    return ", ".join(parts)


def _best_variant(comparison: Comparison) -> str:
    """`lr=0.01 leads: val iou 0.710 against 0.650 for lr=0.001`, and whether that is more than noise."""
    name, sign = comparison["quality"]["name"], 1 if comparison["quality"].get("higher_is_better", True) else -1
    scored = [row for row in comparison["rows"] if row["quality"]["value"] is not None]
    top, second, *_ = sorted(scored, key=lambda row: -sign * (row["quality"]["value"] or 0))
    baseline = comparison["rows"][comparison["baseline"] or 0]
    other = second if top is baseline or baseline not in scored else baseline
    judged = (other if top is baseline else top)["quality"].get("verdict") if baseline in (top, other) else None
    if max(top["processes"], other["processes"]) < 2:
        doubt = f", with {TOO_FEW} to tell"
    else:
        doubt = ", a clear difference" if judged in ("better", "worse") else ", which may be noise"
    ours, theirs = (format_value(name, row["quality"]["value"]) for row in (top, other))
    return f"{top['label']} leads: {quality_title(comparison)} {ours} against {theirs} for {other['label']}{doubt}."


def sweep_verdict(comparison: Comparison) -> str:
    if comparison["recommendation"]:
        return comparison["recommendation"]
    if len(comparison["rows"]) == 1:
        return _repeats(comparison)
    if quality_leads(comparison):
        return _best_variant(comparison)
    judged = sorted((row for row in comparison["rows"] if row["verdict"]), key=lambda row: -(row["ratio"] or 0))
    said = (_judged(row, comparison) for row in judged[:3])
    return " ".join(said) or "No speed-up is stated."


def _title(name: str) -> str:
    """Cells carry their own units."""
    name = name.removesuffix(".median")
    if name.endswith("_per_s"):
        name = name.removesuffix("_per_s") + "/s"
    return name.removesuffix("_s").removesuffix("_ms").removesuffix("_bytes").replace("_", " ")


def _speed(name: str, speed: Speed) -> str:
    if (value := speed["value"]) is None:
        return ""
    # An interval as wide as the figure itself is lopsided, and one number would misstate it.
    spread = f" ±{high / value - 1:.0%}" if (high := speed["high"]) and high < 1.5 * value else ""
    return format_value(name, value) + spread


def _with_interval(
    value: float | None, ends: Ratio | Gain, shown: Callable[[float], str], unit: str = "", between: str = " to "
) -> str:
    if value is None:
        return ""
    low, high = ends["low"], ends["high"]
    return shown(value) + unit + ("" if low is None or high is None else f" ({shown(low)}{between}{shown(high)})")


def _ratio(figure: Ratio) -> str:
    def shown(value: float) -> str:
        return f"{value:.2f}" if 0.1 <= value < 10 else format_number(value)

    return _with_interval(figure["ratio"], figure, shown, unit="x", between="-")


def _change(figure: Ratio) -> str:
    """In per cent, since a loss of "5.86x" beside a speed of "1.5x" would read as a gain."""
    return _with_interval(figure["ratio"], figure, lambda ratio: f"{ratio - 1:+,.{1 if abs(ratio - 1) < 0.1 else 0}%}")


def _verdict(row: ComparisonRow) -> str:
    if row["verdict"]:
        return TOO_FEW if row["low"] is None else row["verdict"]
    if row["status"] != "ok":
        return row["status"]
    return "withheld" if row["withheld"] else MISSING


def _quality_verdict(row: ComparisonRow, baseline: ComparisonRow | None) -> str:
    if not (verdict := row["quality"].get("verdict")) or baseline is None or row["quality"].get("paired"):
        return ""  # evaluations have a table of their own
    return TOO_FEW if max(row["processes"], baseline["processes"]) < 2 else verdict


def _notes(comparison: Comparison) -> list[str]:
    notes = []
    for row in comparison["rows"]:
        if row["cause"] and row["status"] not in ("running", "stopped"):
            notes.append(f"{row['label']} {row['status']}: {row['cause']['message']} {row['cause']['advice']}".strip())
        elif row["withheld"]:
            notes.append(f"{row['label']}: speed-up withheld. {row['withheld']}")
    notes += [f"Warning: {warning}" for warning in comparison["warnings"]]
    notes += comparison["notes"]
    if more := _differing_settings(comparison)[MOST_SETTINGS:]:
        notes.append(f"These settings differ too: {some_names(more)}.")
    if comparison["recommendation"]:
        notes.append(f"Recommendation: {comparison['recommendation']}")
    if gate := comparison["gate"]:
        notes.append(f"Gate {'passed' if gate['passed'] else 'FAILED'}: {gate['message']}")
    return notes


def _one_line(text: str) -> str:
    """Control characters from a run's name or error would otherwise reach the terminal."""
    return "".join(character if character.isprintable() else " " for character in clean(text))
