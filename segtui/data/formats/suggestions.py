"""The patterns that a dataset of unknown layout most likely needs. They are only ever printed, for the user to choose.

Each is made from one mask and the image whose path is most like it. What the two paths share becomes marks, and the
pair of patterns is then tried on the files.
"""

from __future__ import annotations

import contextlib
import difflib
import functools
import itertools
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from segtui.config.patterns import check_pattern
from segtui.data.formats.folders import LABEL_WORDS, children, holds_results, looks_like_labels, middle_of, split_called
from segtui.data.formats.patterns import Children, find, pair
from segtui.data.formats.unreadable import BRUSH_EXPORT
from segtui.data.images import is_predicted
from segtui.data.labels.listing import NoLabels
from segtui.data.rasters import RASTER_SUFFIXES, is_series, open_raster, raster_stem
from segtui.errors import InputError

_MOST_SHOWN = 3
_MOST_DEPTH, _MOST_CHILDREN, _MOST_FILES = 7, 100, 20_000  # of the sample that patterns are made from
_MOST_KINDS = 6  # of file in one kind of folder, that are decoded
_LABEL_WORD = rf"(?<![a-z])(?:{LABEL_WORDS}|labell?ed|semantic)(?![a-z])"
_PIECE = re.compile(r"\d+|[^\W\d_]+|.")

Patterns = tuple[Path, Path]  # of images and masks, relative to the dataset


def suggest_patterns(data: Path, prefix: str) -> list[str]:
    """Lines of options that are ready to paste, the likeliest first. `prefix` is "val_" for held-out data."""
    sampled = functools.cache(lambda folder: children(folder)[:_MOST_CHILDREN])
    files = [path.relative_to(data) for path in itertools.islice(_walk(data, sampled, _MOST_DEPTH), _MOST_FILES)]
    files = [path for path in files if not BRUSH_EXPORT.match(path.name)]  # their numbers would pair only by chance
    candidates = {_generalised(data, image, mask, sampled) for image, mask in _examples(data, files)}
    paired = {patterns: count for patterns in candidates if (count := _paired(data, patterns, sampled))}

    def rank(patterns: Patterns) -> tuple[bool, int, int, int, Patterns]:
        words = set(re.findall(_LABEL_WORD, str(patterns[1]).lower()))
        return "test" in str(patterns), -len(words), -paired[patterns], len(str(patterns)), patterns

    lines = (_line(data, *patterns, prefix) for patterns in sorted(paired, key=rank))
    return list(itertools.islice(filter(None, lines), _MOST_SHOWN))


def _line(data: Path, images: Path, masks: Path, prefix: str) -> str | None:
    """None if the patterns fail on the whole dataset, though they fitted the sample."""
    try:
        listings = pair(data / images, data / masks).values()
    except InputError:
        return None
    problems = [problem for listing in listings for problem in listing.problems]
    if not all(isinstance(problem, NoLabels) for problem in problems):
        return None
    options = [f"{prefix}images={images}", f"{prefix}masks={masks}", *["skip_unlabelled=true"] * bool(problems)]
    count = sum(len(listing.images) for listing in listings)
    typed = " ".join(f"--set {shlex.quote(option)}" for option in options)
    return f"{typed}  # masks for {count:,} of {count + len(problems):,} images"


def _walk(folder: Path, sampled: Children, depth: int) -> Iterator[Path]:
    for path in sampled(folder) if depth else ():
        if path.name.lower().endswith(RASTER_SUFFIXES):
            yield path
        elif not is_predicted(path) and not holds_results(path.name.lower()):
            yield from [path] * is_series(path)
            yield from _walk(path, sampled, depth - 1)


def _examples(data: Path, files: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """A mask of each kind, with the images whose paths share the rarest pieces with its own."""
    pieces = {path: set(_PIECE.findall(str(path.parent / raster_stem(path)))) for path in files}
    uses = Counter(piece for own in pieces.values() for piece in own)
    is_mask = functools.cache(lambda path: looks_like_labels(data / path))

    def fits(image: Path, mask: Path) -> bool:
        return not is_mask(image) and _size(data / image) == _size(data / mask)

    kinds: dict[str, dict[str, Path]] = {}
    for path in files:
        folder, name = (re.sub(r"\d+", "", text) for text in (str(path.parent), path.name))
        kinds.setdefault(folder, {}).setdefault(re.split(r"[-_ ]", name)[-1], path)
    examples = (path for own in list(kinds.values())[: 4 * _MOST_KINDS] for path in list(own.values())[:_MOST_KINDS])
    for mask in filter(is_mask, examples):
        likeness = {path: sum(1 / uses[piece] for piece in pieces[path] & pieces[mask]) for path in files}
        nearest = sorted(files, key=lambda path: (-round(likeness[path], 9), len(str(path))))
        # A folder of many masks must not crowd out the image, so only a few files of each folder are looked at.
        taken: dict[Path, list[Path]] = {}
        for path in nearest:
            taken.setdefault(path.parent, []).append(path)
        spread = (path for path in nearest if path in taken[path.parent][:_MOST_KINDS])
        if image := next((path for path in itertools.islice(spread, 4 * _MOST_KINDS) if fits(path, mask)), None):
            yield image, mask


def _generalised(data: Path, image: Path, mask: Path, sampled: Children) -> Patterns:
    """With as few marks as pair as many files, and with {class} if the mask is one of several for its image."""
    shared = [_longest_shared(part, mask) for part in (*image.parent.parts, raster_stem(image))]
    texts = list(dict.fromkeys(filter(None, shared)))
    most = _paired(data, _marked(image, mask, texts), sampled)
    for text in list(texts):
        fewer = [other for other in texts if other != text]
        if (count := _paired(data, _marked(image, mask, fewer), sampled)) >= most:
            texts, most = fewer, count
    images, masks = _marked(image, mask, texts)
    loose = images.with_name(f"{raster_stem(images)}.*"), masks.with_name(f"{raster_stem(masks)}.*")
    images, masks = loose if _paired(data, loose, sampled) > most else (images, masks)
    for by_class in _with_class(masks) if most else ():
        fitting = find(data / by_class, sampled)
        own = [path for path, ways in fitting.items() if any({*texts} <= {*marks.values()} for marks in ways)]
        if _are_classes(own[:_MOST_KINDS]) and _paired(data, (images, by_class), sampled) >= most:
            return images, by_class
    return images, masks


def _size(path: Path) -> tuple[int, ...] | None:
    with contextlib.suppress(InputError):
        return (raster := open_raster(path)).header.is_scan and raster.is_stack, *sorted(
            (*raster.shape, raster.slices)[: 2 + raster.header.is_scan * raster.is_stack]
        )
    return None


def _are_classes(masks: Sequence[Path]) -> bool:
    """Black and white, and neither numbered slices nor two people's labels of one thing."""
    middles = [middle_of(path) for path in masks]
    if len({re.sub(r"\d{2,}", "", str(path)) for path in masks}) < 2 or len({one.shape for one in middles}) > 1:
        return False
    pairs = itertools.combinations(middles, 2)
    coincide = any(2 * np.logical_and(*pair).sum() > np.logical_or(*pair).sum() for pair in pairs)
    return not coincide and all(len(np.unique(one)) <= 2 for one in middles)


def _longest_shared(part: str, mask: Path) -> str:
    ours, runs = _PIECE.findall(part), []
    for other in (*mask.parent.parts, raster_stem(mask)):
        start, _, size = difflib.SequenceMatcher(None, ours, _PIECE.findall(other), False).find_longest_match()
        runs.append("".join(ours[start : start + size]).strip("-_. "))
    return max(runs, key=len)


def _marked(image: Path, mask: Path, texts: Sequence[str]) -> Patterns:
    """The last of the texts is the case. Any before it name a split, or else a folder of cases."""
    others = [text for text in texts if not split_called(text.lower())]
    names = dict(
        zip(reversed(others), ("case", "folder", *(f"folder{n}" for n in range(2, len(others)))), strict=False)
    )
    whole = "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

    def marked(path: Path) -> Path:
        stem = str(path.parent / raster_stem(path))
        text = re.sub(rf"(?<!\d)({whole})(?!\d)", lambda found: f"{{{names.get(found[0], 'split')}}}", stem)
        return Path(text + path.name.removeprefix(raster_stem(path)))

    return marked(image), marked(mask)


def _with_class(masks: Path) -> Iterator[Path]:
    """With {class} for the plain text at either end of the file's name, or for one of its folders."""
    stem = raster_stem(masks)
    for text in (r"(?<=\}[-_. ])[^{}]+$", r"^[^{}]+?(?=[-_. ]\{|$)"):
        if re.search(text, stem):
            yield masks.with_name(re.sub(text, "{class}", stem) + masks.name.removeprefix(stem))
    for place, part in reversed(list(enumerate(masks.parent.parts))):
        if "{" not in part:
            yield Path(*masks.parts[:place], "{class}", *masks.parts[place + 1 :])


def _paired(data: Path, patterns: Patterns, sampled: Children) -> int:
    try:
        for pattern in patterns:
            check_pattern(pattern)
        return sum(len(listing.images) for listing in pair(data / patterns[0], data / patterns[1], sampled).values())
    except (InputError, ValueError):
        return 0
