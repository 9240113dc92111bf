"""A real picture laid over cells, in place of the blocks that a terminal shows there."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from segtui.report.picture.shapes import HEIGHT, WIDTH

if TYPE_CHECKING:
    from PIL import Image

ZOOM = 2  # a PNG's pixels to one of the SVG's
INSET_CELL = (WIDTH * ZOOM, HEIGHT * ZOOM)


@dataclass(frozen=True)
class Inset:
    column: int
    row: int
    columns: int
    rows: int
    picture: Image.Image

    def covers(self, column: int, row: int) -> bool:
        return 0 <= column - self.column < self.columns and 0 <= row - self.row < self.rows

    def svg(self, left: int, top: int) -> str:
        """`left` and `top` are those of the screen's first cell."""
        place = f'x="{left + self.column * WIDTH}" y="{top + self.row * HEIGHT}"'
        size = f'width="{self.columns * WIDTH}" height="{self.rows * HEIGHT}" preserveAspectRatio="none"'
        return f'<image {place} {size} href="{data_address(self.picture, "PNG")}"/>'


def data_address(picture: Image.Image, format: str, **settings: Any) -> str:
    packed = io.BytesIO()
    picture.save(packed, format, **settings)
    return f"data:image/{format.lower()};base64,{base64.b64encode(packed.getvalue()).decode()}"
