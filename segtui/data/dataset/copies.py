"""Which files of a dataset repeat one another, and which must therefore stay on one side of a split."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from segtui.data.dataset.duplicates import clusters, near_pairs
from segtui.data.dataset.scan import ScannedFile

_AUGMENTED = re.compile(r"(.+)\.rf\.[0-9a-f]{32}")  # Roboflow's name for each variant of one photograph


class Relatives(NamedTuple):
    """Pairs of places among the files of all splits."""

    same: list[tuple[int, int]]
    alike: list[tuple[int, int]]


@dataclass(frozen=True, slots=True)
class Copies:
    members: Sequence[tuple[str, str]]  # split and name
    exact: bool

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(split for split, _ in self.members))


def find_copies(
    files: Mapping[str, Sequence[ScannedFile]], names: Mapping[str, Sequence[str]], will_split: bool = False
) -> tuple[list[Copies], Relatives]:
    """The groups of copies, those across splits first; and the pairs of files that a split should not part.

    Where the data comes with splits, look-alikes within one of them do no harm and are not listed. They are still
    kept together if a part of the training split `will_split` off.
    """
    members = [(split, name) for split in files for name in names[split]]
    flat = [file for split in files for file in files[split]]
    places = {split: [place for place, member in enumerate(members) if member[0] == split] for split in files}
    same = list(sharing(file.digest for file in flat))

    def alike(split: str, other: str | None = None) -> list[tuple[int, int]]:
        thumbnails = ([file.thumbnail for file in files[one]] if one else None for one in (split, other))
        return [(places[split][a], places[other or split][b]) for a, b in near_pairs(*thumbnails)]  # type: ignore[arg-type]

    within = [] if "val" in files and not will_split else alike("train")
    across = [pair for first, second in itertools.combinations(files, 2) for pair in alike(second, first)]
    groups: dict[int, list[int]] = {}
    for place, first in enumerate(clusters(len(flat), same + (across if len(files) > 1 else within))):
        groups.setdefault(first, []).append(place)
    copies = [
        Copies([members[place] for place in group], len({flat[place].digest for place in group}) == 1)
        for group in groups.values()
        if len(group) > 1
    ]

    variants = sharing(match[1] if (match := _AUGMENTED.fullmatch(name)) else (split, name) for split, name in members)
    return sorted(copies, key=lambda group: len(group.splits) == 1), Relatives(same, [*within, *variants])


def sharing(keys: Iterable[Hashable]) -> Iterator[tuple[int, int]]:
    """Each place whose key came before, paired with the first place that has that key."""
    first: dict[Hashable, int] = {}
    return ((first[key], place) for place, key in enumerate(keys) if first.setdefault(key, place) != place)
