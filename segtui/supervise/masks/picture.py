"""Draws a sample that a job has sent. It takes Pillow alone, as NumPy would double the supervisor's memory."""

from __future__ import annotations

import io
import math
from typing import Any

from PIL import Image, ImageChops

from segtui.data.classes import default_colour
from segtui.record.log.samples import IGNORED
from segtui.report.job_pictures import opened_picture

SHORTEST_SIDE, LONGEST_SIDE, BETWEEN = 256, 1024, 8  # of a panel, and of a picture from elsewhere
MOST_PIXELS = 16_000_000
IGNORED_COLOUR, GAP_COLOUR = (128, 128, 128), (24, 24, 28)


def _over(image: Image.Image | None, places: Image.Image, classes: list[int]) -> Image.Image:
    """Tinted and outlined, but for class 0. With no image, the colours are solid."""
    colours = [*map(default_colour, classes), *[IGNORED_COLOUR] * (IGNORED + 1 - len(classes))]
    painted = places.copy()
    painted.putpalette([channel for colour in colours for channel in colour])
    if image is None:
        return painted.convert("RGB")
    strength = places.point([128 * bool(value) for value in classes] + [128] * (IGNORED + 1 - len(classes)))
    # Under a tint the image loses its own colours, or red on a leaf would look like the soil around it.
    image = Image.composite(image.convert("L").convert("RGB"), image, strength.point([0] + [255] * 255))
    for right, down in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        shifted = places.copy()
        shifted.paste(places, (right, down))
        edge = ImageChops.difference(places, shifted).point([0] + [255] * 255)
        strength = ImageChops.lighter(strength, ImageChops.darker(edge, strength.point([0] + [255] * 255)))
    return Image.composite(painted.convert("RGB"), image, strength)


def drawn(header: dict[str, Any], pixels: bytes) -> tuple[Image.Image, list[str]]:
    """Panels side by side, and what each shows. An image that may not line up with the masks has one of its own."""
    parts, source = [], io.BytesIO(pixels)
    for shape in header["shapes"]:
        size = (shape[1], shape[0])
        parts.append(Image.frombytes("RGB" if len(shape) == 3 else "L", size, source.read(math.prod(shape))))
    masks, images = parts[: len(header["present"])], parts[len(header["present"]) :]
    times = math.ceil(SHORTEST_SIDE / max(masks[0].size))
    size = (masks[0].width * times, masks[0].height * times)
    masks = [mask.resize(size, Image.Resampling.NEAREST) for mask in masks]
    names, under, panels = ["prediction", "labels"][: len(masks)], None, []
    if images and header["aligned"]:
        under = images[0].convert("RGB").resize(size, Image.Resampling.NEAREST)
    elif images:
        width = min(max(round(images[0].width * size[1] / images[0].height), 1), LONGEST_SIDE)
        names, panels = ["image", *names], [images[0].convert("RGB").resize((width, size[1]))]
    panels += [_over(under, mask, header["classes"]) for mask in masks]
    picture, left = Image.new("RGB", (sum(each.width + BETWEEN for each in panels) - BETWEEN, size[1]), GAP_COLOUR), 0
    for panel in panels:
        picture.paste(panel, (left, 0))
        left += panel.width + BETWEEN
    return picture, names


def decoded(file: bytes) -> Image.Image:
    """A picture that the job has drawn itself. Raises OSError if it is damaged or too large."""
    with opened_picture(io.BytesIO(file), MOST_PIXELS) as opened:
        picture = opened.convert("RGB")
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    times = math.ceil(SHORTEST_SIDE / max(picture.size))
    return picture.resize((picture.width * times, picture.height * times), Image.Resampling.NEAREST)
