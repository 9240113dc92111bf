"""Labels, the prediction and the stroke in hand, over the photo. The more of a person's work, the stronger the tint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from segtui.data.classes import IGNORE, Colour
from segtui.data.formats.label_folder.stored import CLASS, MAKER, NUMBER, Maker
from segtui.labelling.stroke import Pixel, Stroke
from segtui.labelling.tools import Guess
from segtui.review.layers import Layer
from segtui.review.object_layers import unlike

LAYERS: tuple[Layer, ...] = ("photo", "labels", "prediction", "both")
BACKGROUND = (96, 128, 176)

# By `Maker`, where nobody's stands for the prediction. Without outlines, blocks need more colour.
_TINTS = {True: (0.24, 0.68, 0.45, 0.45, 0.5), False: (0.32, 0.92, 0.52, 0.52, 0.6)}
_BACKGROUND_TINTS = (0, 0.68, 0.16, 0.16, 0.35)
_SHADES = np.array([1, 0.55, 0.78, 0.4])
_PREDICTED_LINE = 0.6


@dataclass(frozen=True, eq=False)
class Scene:
    """It is drawn in another thread. Only its cells may change meanwhile, and then a newer scene follows."""

    cells: np.ndarray  # of the plane, [3, h, w]
    guess: Guess | None
    colours: Mapping[int, Colour]
    background: int | None  # the class that is drawn faintly, so that the photo shows
    along: np.ndarray | None = None  # the labelled voxels of each of a volume's slices
    clicks: tuple[tuple[Pixel, bool], ...] = ()  # for SAM2, on the object or off it
    stroke: Stroke | None = None
    ink: int | None = None  # the class that the stroke paints, IGNORE if it erases, or None if it is only a line
    pointer: Pixel | None = None
    radius: float = 0  # of the brush


def sample(scene: Scene, layer: Layer, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """[4, rows, columns]: the cells that are to be seen there, and then 1 on a line that is being dragged."""
    seen = np.zeros((4, len(rows), len(columns)), np.int16)
    seen[CLASS] = IGNORE
    if layer in ("labels", "both"):
        seen[:3] = scene.cells[:, rows].take(columns, 2)
    if scene.stroke and scene.ink is None:
        width = max(np.ptp(columns) / len(columns) * 0.75, scene.stroke.radius)
        seen[3] = replace(scene.stroke, radius=width).covers(rows, columns)
    elif scene.stroke and scene.ink is not None:
        covered = scene.stroke.covers(rows, columns)
        seen[NUMBER][covered & (seen[CLASS] != scene.ink)] = 0
        seen[CLASS][covered], seen[MAKER][covered] = scene.ink, Maker.NOBODY if scene.ink == IGNORE else Maker.DRAWN
    if layer in ("prediction", "both") and (guess := scene.guess):
        free = seen[CLASS] == IGNORE
        for plane, values in ((CLASS, guess.labels), (NUMBER, guess.numbers)):
            if values is not None:
                np.copyto(seen[plane], values.take(rows, 0).take(columns, 1), "unsafe", free)
        if layer == "prediction":  # alone, it can be as plain to see as labels are
            seen[MAKER][free] = Maker.ACCEPTED
    return seen


def tint(scene: Scene, seen: np.ndarray, is_fine: bool, is_opaque: bool = False) -> Image.Image:
    """RGBA. Fine pixels have outlines, and each depends on no more than its neighbours."""
    labels, numbers, makers, line = seen
    table = np.zeros((max(0, int(labels.max()), *scene.colours) + 2, len(Maker), 4), np.uint8)
    for class_id, colour in scene.colours.items():
        tints = np.array(_BACKGROUND_TINTS if class_id == scene.background else _TINTS[is_fine])
        table[class_id, :, :3], table[class_id, :, 3] = colour, 255 * (tints > 0.4 if is_opaque else tints)
    kinds = labels.astype(np.int32) * len(Maker) + makers  # IGNORE counts back to the last row, which is clear
    pixels = table.view(np.uint32).ravel()[kinds][..., None].view(np.uint8)
    if is_fine:
        edge = _edges(labels) | _edges(numbers)
        edge &= (labels != IGNORE) & (labels != scene.background)
        pixels[edge, 3] = np.where(makers[edge] == Maker.NOBODY, 255 * _PREDICTED_LINE, 255)
        pixels[edge & (numbers > 0), :3] = pixels[edge & (numbers > 0), :3] // 2 + 127
    elif count := int(numbers.max(initial=0)):
        shades = unlike(numbers, np.zeros(count + 1, int), len(_SHADES), np.zeros(count + 1))
        pixels[..., :3] = pixels[..., :3] * _SHADES[shades][numbers.clip(min=0), None]
    pixels[line > 0] = 255
    return Image.fromarray(pixels)


def _edges(values: np.ndarray) -> np.ndarray:
    edge = np.zeros(values.shape, bool)
    for before, after in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        differs = values[before] != values[after]
        edge[before] |= differs
        edge[after] |= differs
    return edge
