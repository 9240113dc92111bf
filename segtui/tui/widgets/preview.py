"""A run's mask overlays in half-block colour, which needs nothing of SSH or tmux but text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual.binding import Binding, BindingType
from textual.geometry import Size

from segtui.tui.terminal.capabilities import Capabilities
from segtui.tui.text.styled import Line, boxed, centred, clickable, ink, notice, wrap
from segtui.tui.text.styles import BOLD, MUTED, PLAIN
from segtui.tui.widgets.panel import Panel

if TYPE_CHECKING:
    from PIL import Image

    from segtui.report.picture.insets import Inset

RAMP = " .:-=+*#%@"


@lru_cache(4)
def picture_lines(path: Path, written: int, columns: int, rows: int, capabilities: Capabilities) -> list[Line]:
    """As large as fits."""
    return block_lines(_fitted(path, columns, rows, (1, capabilities.block_rows)), capabilities)


def _fitted(path: Path, columns: int, rows: int, cell: tuple[int, int]) -> Image.Image:
    from PIL import Image  # most runs have no picture, and the dashboard starts sooner without it

    from segtui.report.job_pictures import opened_picture

    with opened_picture(path) as opened:
        scale = min(columns / opened.width, 2 * rows / opened.height)
        columns, rows = max(round(opened.width * scale), 1), max(round(opened.height * scale / 2), 1)
        opened.draft("RGB", (columns * cell[0], rows * max(cell[1], 2)))
        smoothing = Image.Resampling.BOX if cell[0] == 1 else Image.Resampling.BICUBIC
        return opened.convert("RGB").resize((columns * cell[0], rows * cell[1]), smoothing)


def block_lines(image: Image.Image, capabilities: Capabilities) -> list[Line]:
    """An RGB picture with a column of pixels to a column of cells."""
    halves = capabilities.block_rows
    columns, rows = image.width, image.height // halves
    if not capabilities.colours:
        text = "".join(RAMP[value * len(RAMP) // 256] for value in image.convert("L").tobytes())
        return [[Segment(text[y * columns : (y + 1) * columns], PLAIN)] for y in range(rows)]
    data, length = image.tobytes(), 3 * columns
    return [_block_line(data[y * halves * length : (y + 1) * halves * length], length) for y in range(rows)]


@lru_cache(256)
def _block_line(data: bytes, length: int) -> Line:
    """From one or two rows of pixels. Most lines of a picture that is being painted on stay as they were."""
    upper, lower = ([row[at : at + 3] for at in range(0, length, 3)] for row in (data[:length], data[-length:]))
    return [
        Segment((" " if above == below else "▀") * len(list(same)), _block_style(above, below))
        for (above, below), same in groupby(zip(upper, lower, strict=True))
    ]


@lru_cache(1 << 14)
def _block_style(above: bytes, below: bytes) -> Style:
    return Style.from_color(Color.from_rgb(*above), Color.from_rgb(*below))


def caption_lines(text: str, width: int) -> list[Line]:
    """Broken after the file's name if it must be, so that a figure stays with its label."""
    flowing, by_part = (wrap(each, width, MUTED) for each in (text, text.replace(": ", ":\n", 1)))
    return (by_part if len(by_part) == len(flowing) else flowing)[:3]


class Preview(Panel, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "screen.step_preview(-1)", "previous"),
        Binding("right", "screen.step_preview(1)", "next"),
        Binding("end", "screen.step_preview(1_000_000)", "latest"),
    ]

    previews: Sequence[tuple[Path, str]] = ()
    index: int | None = None  # None follows the latest
    _drawn: tuple[object, list[Line]] = (None, [])

    def show(self, previews: Sequence[tuple[Path, str]], index: int | None) -> None:
        changed = (previews[-1:], index) != (self.previews[-1:], self.index)
        self.previews, self.index = previews, index
        self.redraw()
        if changed and self.styles.is_auto_height:
            self.measure_again()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._body(width - 4, container.height * 3 // 5 - 2)) + 2 if self.previews else 0

    @property
    def _position(self) -> int:
        return len(self.previews) - 1 if self.index is None else min(self.index, len(self.previews) - 1)

    def draw(self, width: int, height: int) -> list[Line]:
        title = [ink("Masks", BOLD)]
        if not self.previews:
            body = notice("No overlay has been saved.", width - 4, height - 2)
            return boxed(body, width, height, title, style=self.border)
        body = self._body(width - 4, height - 2)
        inputs = (body, self._position, len(self.previews), width, height, self.has_focus)
        if inputs != self._drawn[0]:
            corner = [
                *clickable([ink("← ", MUTED)], "screen.step_preview(-1)"),
                ink(f"{self._position + 1}/{len(self.previews)}"),
                *clickable([ink(" →", MUTED)], "screen.step_preview(1)"),
            ]
            body = [*[[]] * ((height - 2 - len(body)) // 2), *(centred(line, width - 4) for line in body)]
            self._drawn = inputs, boxed(body, width, height, title, corner=corner, style=self.border)
        return self._drawn[1]

    async def insets(self) -> list[Inset]:
        from segtui.report.picture.insets import INSET_CELL, Inset

        if not self.previews:
            return []
        path, caption = self.previews[self._position]
        inside = self.region.shrink((1, 2, 1, 2))
        words = len(caption_lines(caption or path.name, inside.width))
        try:
            picture = _fitted(path, max(inside.width, 1), max(inside.height - words, 1), INSET_CELL)
        except OSError:  # the panel says so
            return []
        columns, rows = picture.width // INSET_CELL[0], picture.height // INSET_CELL[1]
        x, y = inside.x + (inside.width - columns) // 2, inside.y + (inside.height - rows - words) // 2
        return [Inset(x, y, columns, rows, picture)]

    def _body(self, width: int, height: int) -> list[Line]:
        path, caption = self.previews[self._position]
        words = caption_lines(caption or path.name, width)
        try:
            room = max(width, 1), max(height - len(words), 1)
            return [*picture_lines(path, path.stat().st_mtime_ns, *room, self.app.capabilities), *words]
        except OSError as error:
            return wrap(f"{path.name} can't be shown: {error.strerror or 'it is damaged or too large'}.", width, MUTED)
