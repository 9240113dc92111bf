"""Opens the pictures that jobs make, which may be damaged or huge."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from PIL import Image


@contextmanager
def opened_picture(source: Path | IO[bytes], most_pixels: int = 64_000_000) -> Iterator[Image.Image]:
    """Whatever is wrong with it, even if that shows only as it is decoded, is raised as an OSError."""
    try:
        with Image.open(source, formats=("PNG", "JPEG")) as picture:
            if picture.width * picture.height > most_pixels:
                raise OSError("it is too large")
            yield picture
    except (SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OSError(str(error)) from error
