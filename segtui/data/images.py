"""Image files as people have them, read as upright 8-bit RGB."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from segtui.errors import InputError, first_line

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pgm", ".ppm"})
MAX_PIXELS = 170_000_000
IDS_SUFFIX, MASKS_SUFFIX, OVERLAY_SUFFIX = ".ids.png", ".masks.json", ".overlay.jpg"  # what `segment` adds to a name

# Pillow goes by content, not by name, and hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_TOO_LARGE = f"The limit is {MAX_PIXELS // 1_000_000} million pixels: scale it down or cut it into tiles."
_DEEP_TURN = "segtui.deep_turn"  # in the info of a picture that Pillow has cut to 8 bits
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS takes the place of Pillow's warning. A filter around each call would not hold with several threads.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# glibc gives back freed blocks of over 32 MiB. Pillow's usual 16 MiB stay with each thread that used them.
Image.core.set_block_size(64 << 20)


def open_upright(path: str | Path, at_least: int | None = None) -> Image.Image:
    """The decoded picture in its own mode, turned as its EXIF orientation says.

    With `at_least`, a JPEG may be decoded at a fraction of its size that has that many pixels each way.
    """
    with opened(path) as picture:
        if is_deep_colour(picture):
            # Loading a TIFF turns it and drops its tag. Asking a PNG for its tag loads it.
            picture.info[_DEEP_TURN] = _turn(picture)
        if at_least:
            picture.draft(None, (at_least, at_least))
        picture.load()
        return _upright(picture)


@contextlib.contextmanager
def opened(path: str | Path) -> Iterator[ImageFile.ImageFile]:
    """The picture before it is decoded. Whatever goes wrong in the block is raised as an InputError."""
    with naming_damage(path), Path(path).open("rb") as file:
        picture = Image.open(file, formats=_FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise InputError(f"{path} is {picture.width}x{picture.height} pixels.", _TOO_LARGE)
        yield picture


@contextlib.contextmanager
def naming_damage(path: str | Path, fault: str = "is damaged") -> Iterator[None]:
    """Raises whatever goes wrong in decoding a file as an InputError. Decoders raise nearly anything on bad data."""
    try:
        yield
    except Image.DecompressionBombError:
        raise InputError(f"{path} has too many pixels.", _TOO_LARGE) from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.", "Check the path.") from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is not a readable image.", "Save it again as PNG, JPEG or TIFF.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
        raise InputError(f"{path} {fault}: {first_line(error)}.", "Replace or remove it.") from None


def is_deep_colour(picture: ImageFile.ImageFile) -> bool:
    """Whether Pillow will keep only the high byte of 16-bit colours. Its tiles say so only until it is loaded."""
    if picture.mode not in ("RGB", "RGBA", "LA") or not picture.tile:
        return False
    if picture.format == "TIFF":
        return 16 in np.ravel(picture.getexif().get(ExifTags.Base.BitsPerSample, ()))
    stored = picture.tile[0].args
    if picture.format == "PPM":
        return isinstance(stored, tuple) and stored[-1] == 65535
    return picture.format == "PNG" and ";16" in str(stored)


def deep_colours(picture: Image.Image, path: str | Path) -> np.ndarray | None:
    """All 16 bits of what `open_upright` gave, as uint16 [H, W, 4] RGBA. None if it has lost none."""
    if _DEEP_TURN not in picture.info:
        return None
    import av  # slow to import, and few pictures need it

    try:
        decoder = av.CodecContext.create(str(picture.format).lower(), "r")
        assert isinstance(decoder, av.VideoCodecContext)
        (frame,) = [*decoder.decode(av.Packet(Path(path).read_bytes())), *decoder.decode(None)]
        pixels = frame.to_ndarray(format="rgba64le")
    except (av.FFmpegError, OSError, ValueError) as error:
        message = f"{path} has 16-bit colours that cannot be read in full: {first_line(error)}."
        raise InputError(message, "Save it again as PNG.") from None
    if (turn := picture.info[_DEEP_TURN]) is None:
        return pixels
    return np.dstack([np.asarray(Image.fromarray(pixels[..., channel]).transpose(turn)) for channel in range(4)])


def upright_size(picture: ImageFile.ImageFile) -> tuple[int, int]:
    """The width and height that `open_upright` will give, for a picture that is not yet decoded."""
    if picture.format == "TIFF":  # Pillow has turned its size already
        return picture.size
    if picture.format == "PNG" and not {"exif", "Raw profile type exif", "XML:com.adobe.xmp"} & picture.info.keys():
        return picture.size  # asking for its tag would decode it
    return picture.size[::-1] if _turn(picture) in [_TURNS[tag] for tag in (5, 6, 7, 8)] else picture.size


def _turn(picture: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers show a picture with unreadable EXIF as it is
        return None


def _upright(picture: Image.Image) -> Image.Image:
    """Pillow's exif_transpose also rewrites every other tag, and fails on the ill-typed ones that cameras leave."""
    if (turn := _turn(picture)) is None:
        return picture
    turned = picture.transpose(turn)
    turned.format = picture.format
    return turned


def read_image(path: str | Path) -> np.ndarray:
    """The upright picture as uint8 [H, W, 3] RGB. Transparency is dropped."""
    picture = open_upright(path)
    if picture.mode.startswith(("I", "F")):
        return np.repeat(_to_8_bit(np.asarray(picture))[..., None], 3, axis=2)
    if picture.mode == "P":
        picture = picture.convert("RGBA")  # Pillow warns when a transparent palette goes straight to RGB
    pixels = np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
    # The high bytes serve, unless no more than 12 of the 16 bits are used.
    if _DEEP_TURN in picture.info and pixels.max() <= 16 and (deep := deep_colours(picture, path)) is not None:
        return _to_8_bit(deep[..., :3])
    return pixels


def _to_8_bit(deep: np.ndarray) -> np.ndarray:
    """Pillow would clip at 255. Sensors keep 10 or 12 bits in 16, which scaling by 65535 would leave black."""
    values = np.nan_to_num(deep.astype(np.float32), nan=0, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    ranges = (1, 255) if deep.dtype.kind == "f" else (255, 1023, 4095, 65535)
    if low >= 0 and high <= ranges[-1]:
        low, high = 0, next(top for top in ranges if high <= top)
    return np.rint((values - low) * (255 / ((high - low) or 1))).astype(np.uint8)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts frame2 before frame10, whatever the letter case."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def is_hidden(name: str) -> bool:
    """Dot files, and the folders that macOS archives and Synology drives leave beside pictures."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_predicted(folder: str | Path) -> bool:
    """Whether `predict` has written there. Its masks must not pass for images, nor for labels."""
    return Path(folder, ".segtui/items").is_dir()


def list_images(folder: str | Path, recursive: bool = False) -> list[Path]:
    """The folder's image files in natural order, without hidden ones."""
    return list_files(folder, tuple(IMAGE_SUFFIXES), recursive)


def list_files(
    folder: str | Path,
    suffixes: tuple[str, ...],
    recursive: bool = False,
    is_item: Callable[[Path], bool] | None = None,
) -> list[Path]:
    """The files with one of these lower-case endings, in natural order, without hidden ones or outputs of `predict`.

    `is_item` picks the sub-folders that are listed as if they were files.
    """
    found = _files(Path(folder), suffixes, recursive, is_item, seen=set())
    return sorted(found, key=lambda path: natural_key(str(path)))


def _files(
    folder: Path, suffixes: tuple[str, ...], recursive: bool, is_item: Callable[[Path], bool] | None, seen: set[Path]
) -> list[Path]:
    try:
        entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be read: {error.strerror}.", "Check the path.") from None
    seen.add(folder.resolve())  # linked folders are followed, so they may form a loop
    found = []
    for entry in entries:
        path = Path(entry.path)
        if not entry.is_dir():
            if entry.name.lower().endswith(suffixes):
                found.append(path)
        elif path.resolve() not in seen and not is_predicted(path):
            if is_item and is_item(path):
                found.append(path)
            if recursive:
                found += _files(path, suffixes, recursive, is_item, seen)
    return found
