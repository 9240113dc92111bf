"""A dataset once it is read: its cases in their splits, its classes, and the files that they came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segtui.data.classes import Class
from segtui.data.dataset.case import Case
from segtui.data.dataset.copies import Copies
from segtui.data.dataset.groups import Grouping
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.listing import Listing
from segtui.data.names import fold_name
from segtui.data.rasters.familiar import Familiar
from segtui.data.rasters.intensity import Intensity


@dataclass(frozen=True)
class Dataset:
    listings: Mapping[str, Listing]  # by split: train, and val and test if there are any. Of the first dataset.
    mapping: ClassMapping
    intensity: Intensity
    splits: Mapping[str, list[Case]]
    copies: Sequence[Copies] = field(default_factory=list)
    familiar: Familiar | None = None  # what the training split's images look like
    grouping: Grouping | None = None  # how the names gave the cases their groups
    intensity_reason: str = ""
    # Where several datasets were joined:
    later: Sequence[Mapping[str, Listing]] = ()  # the listings of all but the first
    first: Mapping[str, list[Case]] | None = None  # the first one's cases, in the splits and groups that it has alone
    replaced: int = 0  # images whose labels gave way to a later dataset's

    @property
    def scaling(self) -> str:
        """How the images are scaled and why, for people."""
        return f"{self.intensity.describe()} ({self.intensity_reason})"

    @property
    def format(self) -> str:
        return self.listings["train"].format

    @property
    def classes(self) -> tuple[Class, ...]:
        return self.mapping.classes

    @property
    def train(self) -> list[Case]:
        """All of a dataset that has no splits."""
        return self.splits["train"]

    @property
    def val(self) -> list[Case]:
        return self.splits.get("val", [])

    @property
    def cases(self) -> list[Case]:
        """Of all splits."""
        return [case for split in self.splits.values() for case in split]

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(case.group for case in self.cases))

    @property
    def sources(self) -> list[dict[str, Any]]:
        """The folders and files that were used, and then those that were passed over."""
        used: dict[tuple[Path, str], list[str]] = {}
        listings = [pair for own in (self.listings, *self.later) for pair in own.items()]
        for split, listing in listings:
            roles = [(listing.root, "images"), (listing.label_source, "labels"), *((f, "index") for f in listing.files)]
            for path, role in roles:
                if path is not None:
                    used.setdefault((path, role), []).append(split)
        rows = [{"role": role, "split": ", ".join(splits), "path": str(path)} for (path, role), splits in used.items()]
        passed = {path: why for _, listing in listings for path, why in listing.passed_over.items()}
        paths = {path for path, _ in used}
        return rows + [
            {"role": "passed over", "path": str(path), "why": why} for path, why in passed.items() if path not in paths
        ]

    @property
    def category_ids(self) -> dict[str, int]:
        """The class id of each COCO category id, by the last split that has it. A category need have no object."""
        named = {fold_name(one.name): one.id for one in self.classes}
        return {
            key: number
            for listing in self.listings.values()
            for key, marking in listing.categories.items()
            if (number := self.mapping.ids.get(marking, named.get(fold_name(marking.name or "")))) is not None
        }
