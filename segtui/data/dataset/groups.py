"""Which cases belong to one patient or video, going by their names. A split keeps each such group on one side."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from segtui.data.dataset.copies import Relatives, sharing
from segtui.data.dataset.duplicates import clusters, unlikeness
from segtui.data.dataset.scan import ScannedFile
from segtui.errors import InputError

_WHOLES = (
    "patient|pat|pt|p|subject|subj|sub|case|animal|mouse|study|scan|volume|slide|video|vid|clip|sequence|seq|scene"
)
_ID = r"[-_ ][a-z]*\d[a-z0-9]*|[a-z]?\d+|[-_ ]?(?-i:[A-Z])"
_STEPS, _TILES = "slice|frame|fr|[zt]", "tile|patch|crop"


class Grouping(NamedTuple):
    pattern: str  # a regular expression. Its first bracket, or else all that it finds, is the group.
    certain: bool = True  # False where what the names share could as well be a class, a source or a date


USUAL = (
    Grouping(rf"(?i)^(.*?(?<![a-z])(?:{_WHOLES})(?:{_ID}))(?![a-z0-9])"),  # patient07_left, sub-01/ses-2
    Grouping(rf"(?i)^(.+?)[-_. /]+(?:{_STEPS})[-_ ]?\d+"),  # smith_slice012, 01/t003
    Grouping(r"^(.+?)(?: \[[^]]*|[-_ ])x[=_-]?\d+[-_, ]y[=_-]?\d+"),  # liver [d=2,x=0,y=512], as QuPath cuts tiles
    Grouping(rf"(?i)^(.*?\d.*?)[-_. /]+(?:{_TILES})[-_ ]?\d+"),  # TCGA-18_tile7
    Grouping(r"^(.+)/[^/]*\d$", certain=False),  # bear/00012
    Grouping(r"^(.+)[-_ ][a-z]*\d+$", certain=False),  # 0001TP_007050
)


def find_groups(
    files: Mapping[str, Sequence[ScannedFile]],
    names: Mapping[str, Sequence[str]],
    own_names: Sequence[str],
    relatives: Relatives,
    group_by: str,
    grouping: Grouping | None = None,
) -> tuple[Grouping | None, dict[str, list[str]]]:
    """How the names were grouped, and the group of each file. Copies share one too.

    `own_names` are those that the files have in their own datasets, where `names` were made unique. A `grouping` that
    was found before is kept.
    """
    members = [(split, name) for split in files for name in names[split]]
    thumbnails = [file.thumbnail for own in files.values() for file in own]
    if grouping is None or group_by != "auto":
        grouping = choose_grouping(own_names, thumbnails, group_by)
    alone = [f"{split}/{name}" if len(files) > 1 else name for split, name in members]
    titles = [group_of(name, grouping) or title for name, title in zip(own_names, alone, strict=True)]
    firsts = iter(_joined(len(titles), list(sharing(titles)), relatives))
    return grouping, {split: [titles[next(firsts)] for _ in own] for split, own in files.items()}


def _joined(count: int, named: list[tuple[int, int]], relatives: Relatives) -> list[int]:
    """The frames of a video form a chain, and blank slices join all patients. Links that join most files are cut."""
    most = max(count / 2, *Counter(clusters(count, named)).values())
    for links in ([*relatives.same, *relatives.alike], relatives.same):
        if max(Counter(firsts := clusters(count, named + links)).values()) <= most:
            return firsts
    return clusters(count, named or relatives.same)


def choose_grouping(names: Sequence[str], thumbnails: Sequence[bytes], group_by: str) -> Grouping | None:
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
    for grouping in USUAL:
        groups = [group_of(name, grouping) for name in names]
        found = list(filter(None, groups))
        fits = len(found) >= 0.9 * len(names) and 1 < len(set(found)) < len(found)
        if fits and (grouping.certain or _look_related(groups, thumbnails)):
            return grouping
    return None


def _look_related(groups: Sequence[str | None], thumbnails: Sequence[bytes]) -> bool:
    """Whether one image is far more like the next of its group than like one of another, as frames and slices are."""
    steps = list(itertools.pairwise(range(len(groups))))
    leaps = [(place, (place + len(groups) // 2) % len(groups)) for place in range(len(groups))]
    within, between = (
        [(a, b) for a, b in steps if groups[a] == groups[b]],
        [(a, b) for a, b in leaps if groups[a] != groups[b]],
    )
    if not (within and between):
        return False
    near, far = (
        unlikeness(*([thumbnails[place] for place in side] for side in zip(*pairs, strict=True)))
        for pairs in (within, between)
    )
    return near < 0.6 * far


def group_of(name: str, grouping: Grouping | None) -> str | None:
    found = grouping and re.search(grouping.pattern, name)
    return (found[1 if found.re.groups else 0] or None) if found else None
