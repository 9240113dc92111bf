"""Which files of a dataset repeat one another, and which must therefore stay on one side of a split."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from segtui.data.dataset.duplicates import clusters, near_pairs
from segtui.data.dataset.scan import ScannedFile

_AUGMENTED = re.compile(r"(.+)\.rf\.[0-9a-f]{32}")  # Roboflow's name for each variant of one photograph


@dataclass(frozen=True, slots=True)
class Copies:
    members: Sequence[tuple[str, str]]  # split and name
    exact: bool

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(split for split, _ in self.members))


def find_copies(
    files: Mapping[str, Sequence[ScannedFile]],
    names: Mapping[str, Sequence[str]],
    group_of: Callable[[str], str | None],
) -> tuple[list[Copies], dict[str, list[str]]]:
    """The groups of copies, those across splits first; and each file's group, which its copies share.

    Where the data comes with splits, look-alikes within one of them do no harm and are not listed.
    """
    members = [(split, name) for split in files for name in names[split]]
    flat = [file for split in files for file in files[split]]
    places = {split: [place for place, member in enumerate(members) if member[0] == split] for split in files}
    same = list(_sharing(file.digest for file in flat))

    def alike(split: str, other: str | None = None) -> list[tuple[int, int]]:
        thumbnails = ([file.thumbnail for file in files[one]] if one else None for one in (split, other))
        return [(places[split][a], places[other or split][b]) for a, b in near_pairs(*thumbnails)]  # type: ignore[arg-type]

    within = [] if "val" in files else alike("train")
    across = [pair for first, second in itertools.combinations(files, 2) for pair in alike(second, first)]
    groups: dict[int, list[int]] = {}
    for place, first in enumerate(clusters(len(flat), same + (across if len(files) > 1 else within))):
        groups.setdefault(first, []).append(place)
    copies = [
        Copies([members[place] for place in group], len({flat[place].digest for place in group}) == 1)
        for group in groups.values()
        if len(group) > 1
    ]

    variants = _sharing(match[1] if (match := _AUGMENTED.fullmatch(name)) else (split, name) for split, name in members)
    by_name = [group_of(name) for _, name in members]
    named = list(_sharing(group or member for group, member in zip(by_name, members, strict=True)))
    # The frames of a video form a chain, and blank slices join all patients. Such links must be cut somewhere.
    most = max(len(flat) / 2, *Counter(clusters(len(flat), named)).values())
    for links in ([*named, *same, *within, *variants], [*named, *same], named or same):
        firsts = clusters(len(flat), links)
        if max(Counter(firsts).values()) <= most:
            break
    titles = [group or "/".join(member[len(files) == 1 :]) for group, member in zip(by_name, members, strict=True)]
    groups_of = {split: [titles[firsts[place]] for place in places[split]] for split in files}
    return sorted(copies, key=lambda group: len(group.splits) == 1), groups_of


def _sharing(keys: Iterable[Hashable]) -> Iterator[tuple[int, int]]:
    first: dict[Hashable, int] = {}
    return ((first[key], place) for place, key in enumerate(keys) if first.setdefault(key, place) != place)
