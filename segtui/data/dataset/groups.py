"""Which cases belong to one patient or video, going by their names. A split keeps each such group on one side."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from segtui.errors import InputError

_WHOLES = "patient|pat|subject|subj|sub|case|animal|mouse|study|scan|volume|slide|video|vid|clip|sequence|seq|scene"
_PARTS = "slice|frame|tile|patch|crop|fr|[zt]"


class Grouping(NamedTuple):
    pattern: str  # a regular expression. Its first bracket, or else all that it finds, is the group.
    least: int = 1  # the groups that it must find. Fewer could as well be classes or sources.
    certain: bool = True  # the names say in words that this is a patient, a video or the like


_USUAL = (
    Grouping(rf"(?i)^(.*?(?<![a-z])(?:{_WHOLES})[-_ ]?[a-z]?\d+)", 2),  # patient07_left, sub-01/ses-2
    Grouping(rf"(?i)^(.*?\d.*?)[-_. /]+(?:{_PARTS})[-_ ]?\d+", 2),  # 01/t003
    Grouping(rf"(?i)^(.+?)[-_. /]+(?:{_PARTS})[-_ ]?\d+", 3),  # smith_slice012
    Grouping(r"^(.+?)(?: \[[^]]*|[-_ ])x[=_-]?\d+[-_, ]y[=_-]?\d+", 2),  # liver [d=2,x=0,y=512], as QuPath cuts tiles
    Grouping(r"^(.*\d[^/]*)/[^/]+$", 3, certain=False),  # TCGA_4941/a
    Grouping(
        r"^(?!(?:19|20)\d\d_\d+$)(.*\d[^\W_]*)[-_ ][a-z]?\d+$", 3, certain=False
    ),  # 0001TP_007050, but not 2007_000032
    Grouping(r"^(.+)/\d+$", 5, certain=False),  # bear/00012
)


def choose_grouping(names: Sequence[str], group_by: str) -> Grouping | None:
    """The one that was asked for, or with `auto` the first usual one that fits nearly all names and joins some."""
    if group_by == "none":
        return None
    if group_by != "auto":
        if missed := [name for name in names if group_of(name, Grouping(group_by)) is None]:
            raise InputError(
                f'group_by finds no group in {len(missed):,} of {len(names):,} names, such as "{missed[0]}".',
                r"Write a regular expression that finds the shared part of every name, such as group_by='^(\w+?)_'.",
            )
        return Grouping(group_by)
    for grouping in _USUAL:
        found = [group for name in names if (group := group_of(name, grouping))]
        if len(found) >= 0.9 * len(names) and grouping.least <= len(set(found)) < len(found):
            return grouping
    return None


def group_of(name: str, grouping: Grouping | None) -> str | None:
    found = grouping and re.search(grouping.pattern, name)
    return (found[1 if found.re.groups else 0] or None) if found else None
