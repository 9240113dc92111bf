"""Which of a review's images are listed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from segtui.review.index import Review, ScoredImage

Row = tuple[ScoredImage, float | None]


@dataclass(frozen=True)
class Selection:
    class_id: int | None = None
    only: Literal["", "flagged", "suspect", "to label next"] = ""
    text: str = ""  # that the name must hold

    def rows(self, review: Review, flagged: Collection[str]) -> Sequence[Row]:
        rows = review.ranked(self.class_id)
        if self.only == "flagged":
            rows = [row for row in rows if row[0].name in flagged]
        elif self.only == "suspect":
            rows = sorted((row for row in rows if row[0].note), key=lambda row: row[0].rank or 0)
        elif self.only == "to label next":
            by_name = {row[0].name: row for row in rows}
            rows = [by_name[name] for name in review.to_label if name in by_name]
        return [row for row in rows if self.text.casefold() in row[0].name.casefold()] if self.text else rows

    def title(self, review: Review) -> str:
        name = self.only if self.class_id is None else review.class_name(self.class_id)
        return " ".join(filter(None, (name, self.text and f'"{self.text}"')))


def choices(review: Review, flagged: Collection[str]) -> list[tuple[Selection, int]]:
    """What the list can be narrowed to, and how many images each leaves."""
    kinds = Selection(only="to label next"), Selection(only="flagged"), Selection(only="suspect")
    wholes = [(each, len(each.rows(review, flagged))) for each in kinds]
    images = Counter(class_id for entry in review.images for class_id, _ in entry.class_scores)
    classes = [(Selection(class_id), images[class_id]) for class_id in sorted(images)]
    return [(Selection(), len(review.images)), *(pair for pair in wholes if pair[1]), *classes]
