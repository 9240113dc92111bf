"""Draws a scene of labelling for the viewer. In real pixels it redraws only what a stroke has changed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw
from rich.segment import Segment

from segtui.data.formats.label_folder.stored import CLASS, MAKER
from segtui.labelling.drawing import Scene, sample, tint
from segtui.review.errors import Kind
from segtui.review.layers import Layer, sampled_places
from segtui.review.photo import Photo
from segtui.tui.review.painter import Painter, Painting, Request, draw_sides, marked
from segtui.tui.review.view import Layout
from segtui.tui.text.styled import Line
from segtui.tui.text.styles import PLAIN
from segtui.tui.widgets.preview import RAMP, block_lines

CLASS_KEYS = "123456789"
_FINEST = 3  # labels each way in a block, so that thin things are not skipped
_DOT = 5  # pixels, the radius of a click's mark


@dataclass(frozen=True, eq=False)
class _Drawn:
    key: object  # what it holds for
    photo: Image.Image
    seen: np.ndarray | None = None
    picture: Image.Image | None = None


class LabelPainter(Painter):
    def __init__(self) -> None:
        super().__init__()
        self._drawn: dict[tuple[int, int], _Drawn] = {}  # by the pixels of a cell

    def draw(self, request: Request, layout: Layout, photo: Photo, cell: tuple[int, int]) -> list[Image.Image]:
        scene, size, is_fine = request.scene, (layout.columns * cell[0], layout.rows * cell[1]), cell[0] > 1
        assert scene
        key, before = (photo, layout.window, size, scene.colours), self._drawn.get(cell)
        if not before or before.key != key:
            before = _Drawn(key, photo.crop(layout.window, size))
        finer = 1 if is_fine else min(max(round(layout.step), 1), _FINEST)
        seen = sample(scene, request.view.layer, *sampled_places(layout.window, size, layout.shape, finer))
        if is_fine:
            picture = _redrawn(scene, before, seen)
        else:
            tints = tint(scene, seen, False, request.capabilities.colours < 256).reduce(finer)
            picture, seen = Image.composite(tints.convert("RGB"), before.photo, tints), seen[:, ::finer, ::finer]
        self._drawn[cell] = replace(before, seen=seen, picture=picture)
        picture = picture.copy()
        _draw_marks(picture, scene, layout, is_fine)
        draw_sides(picture, layout, cell)
        return [picture]

    def as_blocks(self, picture: Image.Image, request: Request, layout: Layout, layer: Layer) -> list[Line]:
        assert request.scene
        if request.capabilities.colours:
            return marked(block_lines(picture, request.capabilities), layout, request.scene.pointer)
        # With no colour, a label shows as the key of its class.
        drawn, keys = self._drawn[1, 1], dict(zip(request.scene.colours, CLASS_KEYS, strict=False))
        assert drawn.seen is not None
        greys = np.array(list(RAMP))[np.asarray(drawn.photo.convert("L"), int) * len(RAMP) // 512]
        letters = np.vectorize(lambda class_id: keys.get(class_id, "@"))(drawn.seen[CLASS])
        rows = np.where(drawn.seen[3] > 0, "#", np.where(drawn.seen[MAKER] > 0, letters, greys))
        return marked([[Segment("".join(row), PLAIN)] for row in rows], layout, request.scene.pointer)

    def described(self, painting: Painting, photo: Photo, own_only: bool) -> Painting:
        scene = painting.request.scene
        assert scene
        value = photo.value_at(*scene.pointer) if scene.pointer else ""
        if scene.along is None:
            return replace(painting, value=value)
        wrong = np.zeros((len(scene.along), len(Kind)), np.int64)
        wrong[:, Kind.MISSED] = scene.along  # the bar of slices then shows how much of each is labelled
        return replace(painting, value=value, wrong=wrong)


def _redrawn(scene: Scene, before: _Drawn, seen: np.ndarray) -> Image.Image:
    """An outline depends on the pixels beside it, so two more are read each way, and one more is drawn."""
    rows, columns = np.arange(seen.shape[1]), np.arange(seen.shape[2])
    if before.picture and before.seen is not None:
        changed = (seen != before.seen).any(axis=0)
        if not changed.any():
            return before.picture
        rows, columns = rows[changed.any(axis=1)], columns[changed.any(axis=0)]

    def box(margin: int) -> tuple[int, int, int, int]:
        right, bottom = min(columns[-1] + 1 + margin, seen.shape[2]), min(rows[-1] + 1 + margin, seen.shape[1])
        return int(max(columns[0] - margin, 0)), int(max(rows[0] - margin, 0)), int(right), int(bottom)

    (left, top, right, bottom), inner = box(2), box(1)
    tints = tint(scene, seen[:, top:bottom, left:right], True)
    tints = tints.crop((inner[0] - left, inner[1] - top, inner[2] - left, inner[3] - top))
    picture = before.picture or before.photo.copy()
    picture.paste(Image.composite(tints.convert("RGB"), before.photo.crop(inner), tints), inner[:2])
    return picture


def _draw_marks(picture: Image.Image, scene: Scene, layout: Layout, is_fine: bool) -> None:
    (top, left, height, width), draw = layout.window, ImageDraw.Draw(picture)

    def place(pixel: tuple[int, int]) -> tuple[float, float]:
        return (pixel[1] + 0.5 - left) / width * picture.width, (pixel[0] + 0.5 - top) / height * picture.height

    for pixel, is_on in scene.clicks:
        colour = "white" if is_on else "red"
        draw.circle(place(pixel), _DOT, colour, "black") if is_fine else draw.point(place(pixel), colour)
    if scene.pointer and is_fine:
        radius = max(scene.radius / width * picture.width, _DOT)
        for colour, more in (("black", 2), ("white", 1)):
            draw.circle(place(scene.pointer), radius + more, outline=colour, width=2 * more)
