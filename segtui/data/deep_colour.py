"""Pictures with 16 bits in each of several channels, of which Pillow keeps only the high byte."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile

from segtui.errors import InputError, first_line

_DECODERS = {"PNG": "png", "TIFF": "tiff", "PPM": "ppm"}


def is_deep_colour(picture: ImageFile.ImageFile) -> bool:
    """For a picture that is opened and not yet loaded, when its tiles still say how the file stores pixels."""
    if picture.mode not in ("RGB", "RGBA", "LA") or not picture.tile:
        return False
    if picture.format == "TIFF":
        return 16 in np.ravel(picture.getexif().get(ExifTags.Base.BitsPerSample, ()))
    stored = picture.tile[0].args
    if picture.format == "PPM":
        return isinstance(stored, tuple) and stored[-1] == 65535
    return picture.format == "PNG" and ";16" in str(stored)


def read_deep_colour(path: str | Path, kind: str | None, turn: Image.Transpose | None) -> np.ndarray:
    """uint16 [H, W, 4] RGBA. `kind` is Pillow's name for the file's format."""
    import av  # slow to import, and few pictures need it

    try:
        decoder = av.CodecContext.create(_DECODERS[kind or ""], "r")
        assert isinstance(decoder, av.VideoCodecContext)
        (frame,) = [*decoder.decode(av.Packet(Path(path).read_bytes())), *decoder.decode(None)]
        pixels = frame.to_ndarray(format="rgba64le")
    except (av.FFmpegError, OSError, ValueError) as error:
        message = f"{path} has 16-bit colours that cannot be read in full: {first_line(error)}."
        raise InputError(message, "Save it again as PNG.") from None
    if turn is None:
        return pixels
    return np.dstack([np.asarray(Image.fromarray(pixels[..., channel]).transpose(turn)) for channel in range(4)])
