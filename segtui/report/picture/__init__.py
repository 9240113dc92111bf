"""A terminal screen as a picture that looks the same everywhere, on machines with no fonts too."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

from rich.segment import Segment

from segtui.errors import InputError
from segtui.record.secrets.marks import starred
from segtui.report.destination import PICTURE_SUFFIXES, open_destination
from segtui.report.picture.glyphs import FONTS
from segtui.report.picture.insets import ZOOM, Inset
from segtui.report.picture.window import SIGNATURE, render_svg

_PNG_HEADER_BYTES = 33
_PNG_TEXT = b"tEXtSoftware\0segtui"
_PNG_SIGNATURE = struct.pack(">I", len(_PNG_TEXT) - 4) + _PNG_TEXT + struct.pack(">I", zlib.crc32(_PNG_TEXT))


def render_png(rows: list[list[Segment]], title: str, insets: Sequence[Inset] = ()) -> bytes:
    import resvg_py

    svg = render_svg(rows, title, insets, selectable=False)
    # Only characters that the packaged fonts lack are left as text. They take a system font, or else show as a box.
    png = bytes(
        resvg_py.svg_to_bytes(
            svg_string=svg,
            zoom=ZOOM,
            skip_system_fonts="<text" not in svg,
            font_files=[str(FONTS / "regular.ttf")],
            monospace_family="JetBrains Mono",
        )
    )
    return png[:_PNG_HEADER_BYTES] + _PNG_SIGNATURE + png[_PNG_HEADER_BYTES:]


def drawn_by_us(path: Path) -> bool:
    """Whether the file is a picture that `save_picture` wrote."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(80)
    except OSError:
        return False
    our_svg = head.startswith(b"<svg") and SIGNATURE.encode() in head
    return our_svg or head.startswith(_PNG_SIGNATURE, _PNG_HEADER_BYTES)


def save_picture(rows: list[list[Segment]], path: Path | str, title: str, insets: Sequence[Inset] = ()) -> None:
    """Write the screen as PNG or SVG, by the extension. An existing file is replaced: callers ask first."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in PICTURE_SUFFIXES:
        raise InputError(f"Can't save a picture as {path}.", "End the name in .png or .svg.")
    rows = [[segment._replace(text=starred(segment.text)) for segment in row] for row in rows]
    picture = render_png(rows, title, insets) if suffix == ".png" else render_svg(rows, title, insets).encode()
    with open_destination(path, overwrite=True) as file:
        file.write(picture)
