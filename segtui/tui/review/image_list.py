"""The scored images, each with its counts of objects or, for a volume, its worst classes."""

from __future__ import annotations

from collections.abc import Collection

from rich.cells import cell_len
from rich.style import Style

from segtui.review.index import Review, ScoredImage
from segtui.tui.review.captions import CLASS_WIDTH, score_text, worst_classes
from segtui.tui.review.selection import Row, Selection
from segtui.tui.text.grid import Column
from segtui.tui.text.styled import Line, fit, gap, ink
from segtui.tui.text.styles import MUTED, WARN
from segtui.tui.widgets.table import Table

FLAGGED = Style(color="magenta", bold=True)
_MARGINS, _LEAST_NAME, _LEAST_WIDTH = 15, 6, 29  # columns. The margins are all of a row but its name and details.
_MOST_SHARE = 0.37  # of the screen's width


class ImageList(Table[Row], can_focus=False):  # the arrows are shared with the viewer
    def __init__(self) -> None:
        super().__init__("", [Column(""), Column("", right=True)], self._row_cells, lambda row: row[0].name)
        self.flagged: Collection[str] = ()
        self._review: Review | None = None
        self._class_id: int | None = None
        self._name_width = self._detail_width = 0  # the most that a row with details needs

    def select(self, review: Review | None, selection: Selection) -> None:
        self._review, self._class_id = review, selection.class_id
        order = "Least sure first" if review and not review.has_truth else "Worst first"
        self.title = (review and selection.title(review)) or order
        self.show(selection.rows(review, self.flagged) if review else [])
        detailed = [entry for entry, _ in self.rows if (entry.volume or entry.tally) and review and review.has_truth]
        details = {self._counts(entry) for entry in detailed if entry.tally}
        if review and not details:
            details = {
                f"■ {review.class_name(one)}" for entry in detailed for one, _ in review.worst_classes(entry)[:1]
            }
        self._name_width = max((cell_len(ink(entry.name).text) for entry in detailed), default=0)
        self._detail_width = min(max(map(cell_len, details), default=0), CLASS_WIDTH)
        self.set_class(bool(detailed), "cases")
        self.widen()

    def widen(self) -> None:
        needed = min(_MARGINS + self._name_width + 1 + self._detail_width, int(self.app.size.width * _MOST_SHARE))
        self.styles.min_width = max(needed, _LEAST_WIDTH) if self._name_width else None

    def draw(self, width: int, height: int) -> list[Line]:
        self.corner = []
        if self._review and self._review.has_truth and self.rows:
            first = self.rows[0][0]
            name = self._review.score_name_of(first) if self._class_id is None else first.class_score_name
            whole = f"true→found  {name}"
            self.corner = [ink(whole if first.tally and cell_len(self.title + whole) + 7 <= width else name, MUTED)]
        return super().draw(width, height)

    def _counts(self, entry: ScoredImage) -> str:
        return "{1}→{2}".format(*entry.tally.totals(self._class_id)) if entry.tally else ""

    def _row_cells(self, row: Row) -> list[Line]:
        entry, score = row
        mark = ink("● ", FLAGGED) if entry.name in self.flagged else ink("? ", WARN) if entry.note else gap(2)
        room, name = self.size.width - _MARGINS, ink(entry.name).text
        name_room = room
        details: Line = []
        if entry.tally and room > self._detail_width + _LEAST_NAME:
            name_room = room - self._detail_width - 1
            details = [ink(self._counts(entry).rjust(self._detail_width), MUTED)]
        elif self._review and self._name_width and entry.volume and not entry.tally and self._class_id is None:
            name_room = min(self._name_width, room - 2)
            details = worst_classes(self._review, entry, room - name_room - 1)
        named = fit([mark, ink(end_of(name, name_room))], name_room + 2 + bool(details))
        return [fit([*named, *details], room + 2), [ink(score_text(score))]]


def end_of(name: str, room: int) -> str:
    """The end of a long name is kept, as that is where names differ."""
    if cell_len(name) <= room:
        return name
    ends = (name[start:] for start in range(len(name) + 1))
    return "…" + next(end for end in ends if cell_len(end) < max(room, 1))
