"""A terminal screen as a picture that looks the same everywhere, on machines with no fonts too."""

from __future__ import annotations

from pathlib import Path

from rich.segment import Segment

from segtui.errors import InputError
from segtui.report.destination import open_destination
from segtui.report.picture.glyphs import FONTS
from segtui.report.picture.window import render_svg

__all__ = ["PICTURE_SUFFIXES", "render_png", "render_svg", "save_picture"]

PICTURE_SUFFIXES = (".png", ".svg")
ZOOM = 2


def render_png(rows: list[list[Segment]], title: str) -> bytes:
    import resvg_py

    svg = render_svg(rows, title, selectable=False)
    # Only characters that the packaged fonts lack are left as text. They take a system font, or else show as a box.
    return bytes(
        resvg_py.svg_to_bytes(
            svg_string=svg,
            zoom=ZOOM,
            skip_system_fonts="<text" not in svg,
            font_files=[str(FONTS / "regular.ttf")],
            monospace_family="JetBrains Mono",
        )
    )


def save_picture(rows: list[list[Segment]], path: Path | str, title: str) -> None:
    """Write the screen as PNG or SVG, by the extension. An existing file is replaced: callers ask first."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in PICTURE_SUFFIXES:
        raise InputError(f"Can't save a picture as {path}.", "End the name in .png or .svg.")
    picture = render_png(rows, title) if suffix == ".png" else render_svg(rows, title).encode()
    with open_destination(path, overwrite=True) as file:
        file.write(picture)
