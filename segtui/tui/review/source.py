"""A run's review and its flags, read again whenever they change."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

from segtui.errors import InputError
from segtui.record.storage.folder import RunFolder
from segtui.review.files import review_stamp
from segtui.review.flags import Flags
from segtui.review.index import Review, read_review


@dataclass(frozen=True)
class ReviewSnapshot:
    review: Review | None = None
    flagged: frozenset[str] = frozenset()
    problem: str = ""


class ReviewSource:
    def __init__(self, folder: RunFolder) -> None:
        self.flags = Flags(folder)
        self._folder = folder
        self._stamp: tuple[int, ...] = ()
        self._last = ReviewSnapshot()

    def read(self) -> ReviewSnapshot | None:
        """None if there is no news. What was read stays if the run is deleted."""
        fresh = self._last
        if (stamp := review_stamp(self._folder.artifacts)) and stamp != self._stamp:
            self._stamp = stamp
            try:
                fresh = ReviewSnapshot(read_review(self._folder.artifacts))
            except InputError as error:
                fresh = ReviewSnapshot(problem=str(error))
        with contextlib.suppress(InputError):  # an export says so; the images can be looked at without them
            self.flags.read()
        before, self._last = self._last, replace(fresh, flagged=self.flags.names)
        return None if self._last == before else self._last
