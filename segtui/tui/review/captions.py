"""The words around the pictures: legends, and what is under the cursor."""

from __future__ import annotations

import math
from collections import Counter

from rich.color import Color
from rich.style import Style

from segtui.data.classes import Colour
from segtui.review.colours import ERROR_COLOURS, class_colour, has_class_colours
from segtui.review.errors import Kind
from segtui.review.index import Review, ScoredImage
from segtui.review.layers import Layer
from segtui.review.object_errors import errors_of
from segtui.review.planes import note_on
from segtui.review.scan import AT_FIRST, Levels
from segtui.tui.review.painter import ERROR_LETTERS, Painting, Request
from segtui.tui.text.styled import Line, clickable, cut, first_that_fits, flowed, gap, ink, joined, width_of, wrap
from segtui.tui.text.styles import BOLD, MUTED, PLAIN, SELECTED, WARN

CLASS_WIDTH = 20


def score_text(score: float | None) -> str:
    return "n/a" if score is None else f"{score:.3f}"


def named_score(request: Request, style: Style = PLAIN) -> Line:
    return [ink(f"{request.review.score_name_of(request.entry)} ", MUTED), ink(score_text(request.entry.score), style)]


def worst_classes(review: Review, entry: ScoredImage, width: int) -> Line:
    """For a row of the list: the two worst classes, the worst, or only its colour."""
    worst = [class_id for class_id, score in review.worst_classes(entry)[:2] if score < 1]
    parts = [[*swatch(class_colour(review, each)), ink(review.class_name(each), MUTED)] for each in worst]
    if parts and width < min(width_of(parts[0]), CLASS_WIDTH):  # a few letters of a name would say nothing
        return [ink("■", parts[0][0].style or PLAIN)]
    return first_that_fits([joined(parts, " "), joined(parts[:1])], width)


def swatch(colour: Colour) -> Line:
    return [ink("■ ", Style(color=Color.from_rgb(*colour)))]


def layer_caption(request: Request, layer: Layer, as_tabs: bool) -> Line:
    """Where only one picture is shown, its caption names all the layers, as tabs to click."""

    def name(each: Layer) -> Line:
        title = "Scan" if request.entry.volume and each == "photo" else each.capitalize()
        label = ink(f" {title} ", SELECTED + BOLD if each == layer else MUTED)
        return clickable([label if as_tabs else ink(title, MUTED)], f"layer({each!r})")

    return [part for each in request.view.layers if as_tabs or each == layer for part in name(each)]


def error_legend(request: Request, counts: Counter[Kind], width: int, rows: int = 1) -> list[Line]:
    """With how much there is of each kind, where there is room. Only the counts of objects take further rows."""
    errors = errors_of(request.review, request.entry, request.class_id)

    def key(kind: Kind) -> Line:
        coloured = request.capabilities.colours
        mark = swatch(ERROR_COLOURS[kind]) if coloured else [ink(f"{ERROR_LETTERS[kind]} ", BOLD)]
        return [*mark, ink(errors.name(kind)), ink(f" {errors.amount(counts, kind)}", MUTED)]

    keys = [key(kind) for kind in errors.possible(counts)]
    ignored = [[ink("black: not scored", MUTED)]] * (counts[Kind.IGNORED] > 0)
    choices = [joined(keys + ignored, "  "), joined(keys, "  ")]
    if request.entry.tally and width_of(choices[-1]) > width:
        keys = [key(kind) for kind in errors.possible(counts) if counts[kind]]
        choices.append(joined(keys, "  "))
        if width_of(choices[-1]) > width and len(lines := flowed(keys, width)) <= rows:
            return lines
    return [first_that_fits([*choices, joined([each[:-1] for each in keys], "  ")], width)]


def class_legend(request: Request, width: int, rows: int) -> list[Line]:
    """The image's classes with their scores, worst first, as many as fit."""
    review, entry = request.review, request.entry
    shown = [pair for pair in entry.class_scores if pair[0] == request.class_id] or review.worst_classes(entry)
    lines: list[Line] = [[ink(entry.class_score_name, MUTED)]] if shown and review.has_truth else [[]]
    if entry.objects is not None and not review.has_truth:
        lines[0] = [ink(f"{len(entry.objects):,}"), ink(" found", MUTED)]
    if entry.tally:
        _, true, found = entry.tally.totals(request.class_id)
        totals = [ink(f"{true:,}"), ink(" true  ", MUTED), ink(f"{found:,}"), ink(" found", MUTED)]
        if len(review.counted_classes) == 1:  # its F1 is that of the image
            return [totals]
        lines[0] = joined([totals, lines[0]], "   ")
    for place, (class_id, score) in enumerate(shown):
        mark = swatch(class_colour(review, class_id)) * has_class_colours(review, entry, request.class_id)
        part = [gap(2), *mark, *cut([ink(review.class_name(class_id))], CLASS_WIDTH)]
        part += [ink(f" {score:.2f}", MUTED)] * review.has_truth
        last_line, left = len(lines) == rows, len(shown) - place
        if width_of(lines[-1] + part) + len(f"  +{left}") * (last_line and left > 1) <= width:
            lines[-1] += part
        elif last_line:
            lines[-1].append(ink(f"  +{left}", MUTED))
            break
        else:
            lines.append([gap(3), *part])
    return lines


def remarks(painting: Painting, width: int) -> list[Line]:
    """What is most worth saying first, as there may be room for only one line."""
    entry, view = painting.request.entry, painting.request.view
    plane, lines = painting.request.layout.plane, []
    if view.cursor and (names := painting.labels):
        indices = (plane.voxel(view.cursor) if plane else view.cursor)[::-1]
        place = [ink(" ".join(f"{axis} {index}" for axis, index in zip("xyz", indices, strict=False)), MUTED)]
        labels = [ink("truth ", MUTED), ink(names[0]), ink("  predicted ", MUTED), ink(names[1])]
        value = [ink(painting.value, MUTED)] * bool(painting.value)
        short = [ink(names[0]), ink(" → ", MUTED), ink(names[1])]
        if not painting.request.review.has_truth:
            labels = short = [ink(names[1])]
        # A scan's value says more than the words around the labels do.
        choices = ([place, labels, value], [place, short, value] if plane else [place, labels], [place, short])
        lines.append(first_that_fits([joined(parts, "  ") for parts in choices], width))
    for text in filter(None, (note_on(entry, plane), painting.remark)):
        lines += wrap(text, width, WARN)
    return lines


def frame_note(painting: Painting, is_reading: bool, width: int) -> Line:
    """For the bottom of the frame. What comes first gives way where there is no room."""
    request, shown = painting.request, painting.shown
    entry, layout, patch = request.entry, request.layout, request.view.patch
    parts = [request.review.about] * (not request.view.cursor)
    size = (entry.volume.slices, *entry.shape) if entry.volume else entry.shape
    parts.append("×".join(map(str, size[::-1])))
    if entry.volume and entry.volume.spacing and entry.volume.unit:
        parts.append("×".join(f"{length:.3g}" for length in entry.volume.spacing[::-1]) + f" {entry.volume.unit}")
    if patch:
        parts = [patch.text]
    if shown and (entry.volume or request.view.contrast != AT_FIRST):
        parts += [shown.band, levels_text(shown.levels) + " HU" * shown.is_ct]
    parts += [f"zoom {layout.fit / layout.step:.1f}×"] * (layout.step < layout.fit) + ["reading…"] * is_reading
    lines = [joined([ink(part, MUTED)] for part in parts[start:] if part) for start in range(len(parts))]
    return first_that_fits(lines, width)


def levels_text(levels: Levels) -> str:
    """To three digits of the width, whatever the units."""
    decimals = max(2 - math.floor(math.log10(levels[0])), 0)
    return "window {} level {}".format(*(f"{round(each, decimals) + 0:.10g}" for each in levels))
