"""The words around the pictures: legends, and what is under the cursor."""

from __future__ import annotations

from collections import Counter

from rich.color import Color
from rich.style import Style

from segtui.data.classes import Colour
from segtui.review.colours import ERROR_COLOURS, class_name, error_name, label_colour, label_name
from segtui.review.errors import Errors, Kind, share_text
from segtui.review.layers import LAYERS, Layer
from segtui.tui.review.painter import ERROR_LETTERS, Painting, Request
from segtui.tui.text.styled import Line, clickable, cut, first_that_fits, gap, ink, joined, width_of, wrap
from segtui.tui.text.styles import BOLD, MUTED, SELECTED, WARN


def score_text(score: float | None) -> str:
    return "n/a" if score is None else f"{score:.3f}"


def _swatch(colour: Colour) -> Line:
    return [ink("■ ", Style(color=Color.from_rgb(*colour)))]


def layer_caption(layer: Layer, as_tabs: bool) -> Line:
    """Where only one picture is shown, its caption names all four layers, as tabs to click."""

    def name(each: Layer) -> Line:
        label = ink(f" {each.capitalize()} ", SELECTED + BOLD if each == layer else MUTED)
        return clickable([label if as_tabs else ink(each.capitalize(), MUTED)], f"layer({each!r})")

    return [part for each in LAYERS if as_tabs or each == layer for part in name(each)]


def error_legend(request: Request, counts: Counter[Kind], width: int) -> Line:
    """With each kind's share of the scored pixels, where there is room."""

    def legend(shares: bool, ignored: bool) -> Line:
        parts = []
        for kind in Errors(request.review, request.entry, request.class_id).possible(counts):
            coloured = request.capabilities.colours
            mark = _swatch(ERROR_COLOURS[kind]) if coloured else [ink(f"{ERROR_LETTERS[kind]} ", BOLD)]
            share = [ink(f" {share_text(counts, kind)}", MUTED)] * shares
            parts.append([*mark, ink(error_name(request.review, request.entry, kind)), *share])
        parts += [[ink("black: not scored", MUTED)]] * (ignored and counts[Kind.IGNORED] > 0)
        return joined(parts, "  ")

    return first_that_fits([legend(True, True), legend(True, False), legend(False, False)], width)


def class_legend(request: Request, width: int, rows: int) -> list[Line]:
    """The image's classes with their IoU, worst first, as many as fit."""
    review, entry = request.review, request.entry
    shown = [pair for pair in entry.ious if pair[0] == request.class_id] or review.worst_classes(entry)
    lines: list[Line] = [[ink("IoU", MUTED)]] if shown else [[]]
    for place, (class_id, iou) in enumerate(shown):
        swatch = _swatch(label_colour(review, entry, class_id)) if entry.objects is None else []
        part = [gap(2), *swatch, *cut([ink(class_name(review, class_id))], 20), ink(f" {iou:.2f}", MUTED)]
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
    review, entry, view = painting.request.review, painting.request.entry, painting.request.view
    lines = []
    if view.cursor and painting.labels:
        truth, predicted = painting.labels
        names = label_name(review, entry, truth, "not scored"), label_name(review, entry, predicted)
        place = [ink(f"x {view.cursor[1]} y {view.cursor[0]}", MUTED)]
        labels = [ink("truth ", MUTED), ink(names[0]), ink("  predicted ", MUTED), ink(names[1])]
        colour = [ink("RGB {} {} {}".format(*painting.colour), MUTED)] if painting.colour else []
        short = [ink(names[0]), ink(" → ", MUTED), ink(names[1])]
        choices = ([place, labels, colour], [place, labels], [place, short])
        lines.append(first_that_fits([joined(parts, "  ") for parts in choices], width))
    for text in filter(None, (entry.note, painting.remark)):
        lines += wrap(text, width, WARN)
    return lines
