"""Which whole objects are missed, false, merged, split or of the wrong class."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

import numpy as np

from segtui.data.classes import IGNORE
from segtui.review.errors import ERRORS, Errors, Kind, Patch
from segtui.review.index import Review, ScoredImage
from segtui.review.objects import objects_of, of_each
from segtui.review.planes import Plane


def errors_of(review: Review, entry: ScoredImage, class_id: int | None = None, plane: Plane | None = None) -> Errors:
    return (ObjectErrors if entry.tally else Errors)(review, entry, class_id, plane)


class ObjectErrors(Errors):
    """A pixel has the kind of its object. Counts and patches are those of a whole volume, whatever the plane."""

    @cached_property
    def objects(self) -> np.ndarray:
        return objects_of(self.review, self.entry)

    @cached_property
    def is_solid(self) -> np.ndarray:
        """Of each number. A merge shows as its true objects and a split as its pieces, and the other side is faint."""
        return np.asarray(self.objects["is_true"] != np.isin(self.objects["kind"], (Kind.SPLIT, Kind.FALSE)))

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Of each number: 0 unless it is wrong, and highest for the one that shows where two wrong ones meet."""
        ranks = np.argsort(np.lexsort((-self.objects["pixels"], self.is_solid))) + 1
        return np.where(self._is_wrong, ranks, 0).astype(np.int32)

    @cached_property
    def _is_wrong(self) -> np.ndarray:
        return np.isin(self.objects["kind"], ERRORS) & self.of_interest(np.arange(len(self.objects)))

    def wrong(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The number of the wrong object that shows at each pixel, or 0."""
        true, found = of_each(self._ranks, truth), of_each(self._ranks, predicted)
        return np.where(true > found, truth, predicted * (found > 0))

    def right(self, truth: np.ndarray) -> np.ndarray:
        """The number of the true object at each pixel if it was rightly found, or 0."""
        return np.where((of_each(self.objects["kind"], truth) == Kind.FOUND) & self.of_interest(truth), truth, 0)

    def kinds(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        wrong = self.wrong(truth, predicted)
        kinds = of_each(self.objects["kind"], np.where(wrong, wrong, self.right(truth)))
        return np.where((truth == IGNORE) & (wrong == 0), np.uint8(Kind.IGNORED), kinds)

    def counts(self) -> Counter[Kind]:
        """True objects, and false ones, as the scores count them. IGNORED still counts pixels."""
        kinds = self.objects["kind"]
        counted = kinds[self._is_wrong & (self.objects["is_true"] | (kinds == Kind.FALSE))]
        counts = Counter({kind: int((counted == kind).sum()) for kind in ERRORS})
        counts[Kind.IGNORED] = sum(int(runs[0, runs[1] == IGNORE].sum()) for _, runs in self.maps.bands())
        return counts

    def possible(self, counts: Counter[Kind]) -> list[Kind]:
        return [kind for kind in ERRORS if counts[kind] or kind != Kind.WRONG]

    def amount(self, counts: Counter[Kind], kind: Kind) -> str:
        return f"{counts[kind]:,}"

    def label_name(self, label: int, ignored: str = "nothing") -> str:
        name = super().label_name(label, ignored)
        is_wrong = 0 < label < len(self.objects) and self.objects["kind"][label] in ERRORS
        return f"{name} ({self.name(Kind(self.objects['kind'][label]))})" if is_wrong else name

    def patches(self) -> list[Patch]:
        """Every wrong object, largest first. Those that were merged are one patch, as are the pieces of a split."""
        is_whole = self.objects["is_true"] != np.isin(self.objects["kind"], (Kind.MERGED, Kind.FALSE))
        objects = self.objects[self._is_wrong & is_whole & (self.objects["pixels"] > 0)]
        objects = objects[np.argsort(-objects["pixels"], kind="stable")]
        plane = self.plane or Plane.flat(self.shape)
        columns = (objects[name].tolist() for name in ("kind", "class_id", "pixels", "first", "last", "inside"))
        patches = []
        for place, (kind, class_id, pixels, first, last, inside) in enumerate(zip(*columns, strict=True), 1):
            text = f"{place:,} of {len(objects):,}: {self.review.class_name(class_id)}, {self.name(Kind(kind))}"
            position = inside[plane.axes[0]] if self.plane else None
            patches.append(Patch(Kind(kind), pixels, plane.box_of(first, last), plane.pixel(inside), text, position))
        return patches
