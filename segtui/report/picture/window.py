"""Draws cells into an SVG window with a title bar."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from html import escape

from rich.cells import cell_len, set_cell_size
from rich.color import blend_rgb
from rich.color_triplet import ColorTriplet
from rich.segment import Segment
from rich.style import Style

from segtui.report.picture.cells import THEME, Cell, cells, printable
from segtui.report.picture.glyphs import BASELINE, FONT_SIZE, outline
from segtui.report.picture.insets import Inset
from segtui.report.picture.shapes import DOT, HEIGHT, WIDTH, Box, shape_of

PADDING = 14
BAR = 38
RADIUS = 10
BUTTON_COLUMNS = 9
SIGNATURE = 'class="segtui"'
FIRST_BLOCK = "▀"

_BUTTONS = ("#ff5f57", "#febc2e", "#28c840")


class _Drawing:
    """Marks gathered into one path a colour, so that no seam shows at any zoom.

    Blocks have hard edges, as other colours touch them. Rules are smoothed, or a scaled-down picture would lose some.
    """

    def __init__(self, paper: ColorTriplet) -> None:
        self._paper = paper
        self._backs: dict[str, list[Box]] = defaultdict(list)
        self._boxes: dict[str, list[Box]] = defaultdict(list)
        self._rules: dict[str, list[Box]] = defaultdict(list)
        self._dots: dict[str, list[str]] = defaultdict(list)
        self._lines: dict[str, list[str]] = defaultdict(list)
        self._letters: dict[str, list[str]] = defaultdict(list)
        self._outlines: dict[str, int] = {}

    def add(self, cell: Cell, left: float, top: float) -> None:
        x, width, ink = left + cell.column * WIDTH, cell.width * WIDTH, cell.ink.hex
        if cell.paper != self._paper:
            _join(self._backs[cell.paper.hex], (x, top, x + width, top + HEIGHT))
        for ruled, y in ((cell.style.underline, top + BASELINE + 2), (cell.style.strike, top + HEIGHT / 2)):
            if ruled:
                _join(self._rules[ink], (x, y, x + width, y + 1))
        if cell.text.isspace():
            return
        if shape := shape_of(cell.text):
            ink = blend_rgb(cell.paper, cell.ink, shape.opacity).hex if shape.opacity < 1 else ink
            for x0, y0, x1, y1 in shape.boxes:
                _join(
                    (self._rules if cell.text < FIRST_BLOCK else self._boxes)[ink], (x + x0, top + y0, x + x1, top + y1)
                )
            for dx, dy in shape.dots:
                self._dots[ink].append(f"M{x + dx:g} {top + dy:g}h.01")
            if shape.line:
                self._lines[ink].append(f"M{x + shape.line[0]:g} {top + shape.line[1]:g}{shape.line[2]}")
        elif (path := outline(cell.text, bool(cell.style.bold), bool(cell.style.italic))) is not None:
            number = self._outlines.setdefault(path, len(self._outlines))
            self._letters[ink].append(f'<use href="#g{number}" x="{x + (width - WIDTH) / 2:g}" y="{top:g}"/>')
        else:
            place = f'x="{x + width / 2:g}" y="{top + BASELINE:g}" text-anchor="middle"'
            self._letters[ink].append(f"<text {place}>{escape(cell.text)}</text>")

    def svg(self) -> list[str]:
        return [
            "<defs>",
            *(f'<path id="g{number}" d="{path}"/>' for path, number in self._outlines.items()),
            '</defs><g shape-rendering="crispEdges">',
            *_filled(self._backs),
            *_filled(self._boxes),
            "</g>",
            *_filled(self._rules),
            '<g fill="none">',
            *(f'<path stroke="{colour}" d="{"".join(held)}"/>' for colour, held in self._lines.items()),
            f'</g><g fill="none" stroke-linecap="round" stroke-width="{DOT}">',
            *(f'<path stroke="{colour}" d="{"".join(held)}"/>' for colour, held in self._dots.items()),
            "</g>",
            *(f'<g fill="{colour}">{"".join(held)}</g>' for colour, held in self._letters.items()),
        ]


def _join(boxes: list[Box], box: Box) -> None:
    """Append a box, or widen the last one if this continues it."""
    if boxes and boxes[-1][1:] == (box[1], box[0], box[3]):
        box = (boxes.pop()[0], *box[1:])
    boxes.append(box)


def _box_path(box: Box) -> str:
    left, top, right, bottom = box
    return f"M{left:g} {top:g}H{right:g}V{bottom:g}H{left:g}z"


def _filled(boxes: dict[str, list[Box]]) -> list[str]:
    return [f'<path fill="{colour}" d="{"".join(map(_box_path, held))}"/>' for colour, held in boxes.items()]


def _selectable(row: list[Cell], top: int) -> str:
    """The row again as unseen text, so that the picture can be searched, copied from and read aloud."""
    text = "".join(" " if shape_of(cell.text) else cell.text for cell in row).rstrip()
    place = f'x="{PADDING}" y="{top + BASELINE}" textLength="{cell_len(text) * WIDTH}"'
    return f'<text {place} fill-opacity="0" xml:space="preserve">{escape(text, quote=False)}</text>' if text else ""


def _title_cells(title: str, columns: int, ink: ColorTriplet, paper: ColorTriplet) -> list[Cell]:
    room = columns - 2 * BUTTON_COLUMNS
    if cell_len(title) > room:
        title = set_cell_size(title, room - 1) + "…" if room > 1 else ""
    return list(cells([Segment(title, Style(color=ink.hex, bgcolor=paper.hex))]))


def render_svg(rows: list[list[Segment]], title: str, insets: Sequence[Inset] = (), *, selectable: bool = True) -> str:
    """The screen in a window, as an SVG that refers to nothing outside itself."""
    screen, title = [list(cells(row)) for row in rows], printable(title)
    columns = max([BUTTON_COLUMNS, *(row[-1].column + row[-1].width for row in screen if row)])
    papers = Counter(cell.paper for row in screen for cell in row)
    paper = max(papers, key=papers.__getitem__, default=THEME.background_color)
    contrast = ColorTriplet(0, 0, 0) if sum(paper) > 384 else ColorTriplet(255, 255, 255)
    bar, edge, caption = (blend_rgb(paper, contrast, share) for share in (0.06, 0.16, 0.62))
    width, height = columns * WIDTH + 2 * PADDING, BAR + len(screen) * HEIGHT + 2 * PADDING
    tops = range(BAR + PADDING, height, HEIGHT)

    drawing = _Drawing(paper)
    heading = _title_cells(title, columns, caption, paper)
    for cell in heading:
        drawing.add(cell, (width - sum(cell.width for cell in heading) * WIDTH) // 2, (BAR - HEIGHT) // 2)
    for number, (row, top) in enumerate(zip(screen, tops, strict=False)):
        for cell in row:
            if not any(inset.covers(cell.column, number) for inset in insets):
                drawing.add(cell, PADDING, top)

    corner = f"a{RADIUS} {RADIUS} 0 0 1 {RADIUS}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {SIGNATURE} width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="monospace" font-size="{FONT_SIZE}" role="img">',
        f"<title>{escape(title, quote=False)}</title>",
        f'<rect width="{width}" height="{height}" rx="{RADIUS}" fill="{paper.hex}"/>',
        f'<path d="M0 {BAR}V{RADIUS}{corner} -{RADIUS}H{width - RADIUS}{corner} {RADIUS}V{BAR}z" fill="{bar.hex}"/>',
        f'<rect width="{width}" height="{height}" rx="{RADIUS}" fill="none" stroke="{edge.hex}"/>',
        *(f'<circle cx="{22 + 20 * n}" cy="{BAR // 2}" r="6" fill="{fill}"/>' for n, fill in enumerate(_BUTTONS)),
        *drawing.svg(),
        *(inset.svg(PADDING, BAR + PADDING) for inset in insets),
        *(map(_selectable, screen, tops) if selectable else ()),
        "</svg>\n",
    ]
    return "\n".join(filter(None, parts))
