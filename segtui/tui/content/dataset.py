"""The text of the Dataset page, on which a run of `check-data` opens."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rich.style import Style

from segtui.tui.content.banner import outcome, warning_lines
from segtui.tui.state.snapshot import RunSnapshot
from segtui.tui.text.grid import Column, lay_out
from segtui.tui.text.styled import Line, bar, hanging, ink, pairs, sections, wrap
from segtui.tui.text.styles import BOLD, GOOD, MUTED, PLAIN, WARN
from segtui.units import counted, format_number, some_names

MOST_ROWS = 200
MOST_COPIES = 10

Rows = Sequence[Mapping[str, Any]]


def _verdict(run: RunSnapshot, width: int) -> list[Line]:
    results = run.results
    splits = ", ".join(f"{row['images']:,} {row['split']}" for row in results.get("splits", ()))
    found = counted(results["images"], "image") + f" ({splits})" * bool(splits)
    found += f" in {counted(results['volumes'], 'volume')}" if "volumes" in results else ""
    head = ink("Ready to train  ", GOOD + BOLD) if results["trainable"] else ink("Not ready to train  ", WARN + BOLD)
    return hanging([head], f"{found}, {counted(len(results['classes']), 'class', 'es')}", width)


def _classes(classes: Rows, splits: Sequence[str], width: int) -> list[Line]:
    """Each one's share of the labelled pixels, and how many images of each split have it."""
    most = max((row["percent"] or 0 for row in classes), default=0) or 1
    rows = []
    for row in classes[:MOST_ROWS]:
        black = row["colour"] == "#000000"  # which a dark terminal would not show
        colour = MUTED if black else Style(color=row["colour"])
        rows.append(
            [
                [ink(row["id"], MUTED)],
                [ink("□ " if black else "■ ", colour), ink(row["name"])],
                bar((row["percent"] or 0) / most, max(min(width - 56, 40), 10), colour),
                [ink("n/a" if row["percent"] is None else f"{format_number(float(row['percent']))}%", BOLD)],
                *([ink(f"{row[split]:,}", PLAIN if row[split] else WARN + BOLD)] for split in splits),
            ]
        )
    columns = [Column("id", right=True), Column("  class", least=14), Column("", spare=1), Column("pixels", right=True)]
    more = wrap(f"and {len(classes) - MOST_ROWS:,} more", width, MUTED) if len(classes) > MOST_ROWS else []
    return lay_out([*columns, *(Column(split, right=True) for split in splits)], rows, width) + more


def _sizes(results: Mapping[str, Any], width: int) -> list[Line]:
    found = []
    for row in results["sizes"]:
        kind = f"{counted(row['images'], 'image')}, {counted(row['bands'], 'band')} of {row['type']}"
        found.append((f"{row['width']}×{row['height']}", kind))
    found += [("intensity", results["scaling"])] if "scaling" in results else []
    for row in (row for row in results.get("intensity", ()) if row.get("scaled", "dataset") == "dataset"):
        scale = f"scaled from {format_number(row['low'])} to {format_number(row['high'])}"
        found.append((f"band {row['band']}", scale))
    return pairs(found, width)


def _copies(groups: Rows, width: int) -> list[Line]:
    lines = pairs(((group["kind"], some_names(group["images"])) for group in groups[:MOST_COPIES]), width)
    return lines + (wrap("The Results tab has more.", width, MUTED) if len(groups) > MOST_COPIES else [])


def _sources(sources: Rows, width: int) -> list[Line]:
    top = os.path.commonpath([os.path.dirname(row["path"]) for row in sources])  # noqa: PTH120
    named = [("in", top)]
    for row in sources:
        path = os.path.relpath(row["path"], top)
        role = f"{row.get('split', '')} {row['role']}".strip()
        named.append((role, f"{path}: {row['why']}" if "why" in row else path))
    return pairs(named, width)


def dataset_page(run: RunSnapshot, width: int) -> list[Line]:
    results = run.results
    if "sources" not in results:
        return outcome(run, width) if run.cause else wrap("Reading every image and label.", width, MUTED)
    splits = [row["split"] for row in results.get("splits", ())] or ["images"]
    return sections(
        ("", _verdict(run, width)),
        ("Warnings", warning_lines(run.warnings, width)),
        ("", _classes(results["classes"], splits, width)),
        ("Duplicates", _copies(results["duplicates"], width)),
        ("Sizes", _sizes(results, width)),
        ("Sources", _sources(results["sources"], width)),
    )
