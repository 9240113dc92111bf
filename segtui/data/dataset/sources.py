"""The datasets that a run reads, each with the options that it is read with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from segtui.config.labels import LabelOptions
from segtui.data.classes import is_background, is_made_up
from segtui.data.formats import patterns
from segtui.data.formats.layouts import list_splits
from segtui.data.formats.reader import Splits
from segtui.errors import InputError

SOURCES_FILE = "datasets.json"  # in the artifacts of a run of train or evaluate

_HELD_OUT = ("val_data", "val_images", "val_masks")
_OF_ANY_DATASET = ("group_by", "bands", "intensity", "skip_unlabelled", "empty_slices")


class Source(NamedTuple):
    options: LabelOptions  # of this dataset alone
    listings: Splits


def list_sources(
    options: LabelOptions, earlier: Sequence[LabelOptions] = (), with_earlier: bool = True
) -> list[Source]:
    """`data` and then `more_data`, after the datasets of `earlier` rounds.

    One that is given again keeps its place, and the options that are not given. A new one is read as it would be had it
    been in the first round's `more_data`.
    """
    typed, before = _not_default(options), {place_of(one): one for one in earlier}
    first = _with(None, typed)
    usual = _with(earlier[0], typed) if earlier and with_earlier else first
    given: dict[Path, Source] = {}
    if (place := place_of(first)) in before or usual is first:
        own = _with(before.get(place), typed)
        given[place] = Source(own, list_splits(own))
    else:
        source = _list_later(first, usual)
        given[place] = source._replace(options=_with(source.options, typed))
    for path in options.more_data:
        if (place := path.resolve()) not in given:
            known = before.get(place)
            given[place] = _list_later(known, first) if known else _list_later(_with(None, {"data": path}), usual)
    kept = {place: given.get(place) or _list_earlier(one) for place, one in before.items()} if with_earlier else {}
    return list((kept | given).values())


def place_of(options: LabelOptions) -> Path:
    return (options.data or options.masks or Path()).resolve()


def stored_sources(stored: Iterable[Mapping[str, Any]]) -> list[LabelOptions]:
    """Those that are still there. One whose separate held-out data has gone can still be learnt from."""
    found = []
    for dumped in stored:
        for gone in ((), _HELD_OUT):
            values = {name: dumped[name] for name in dumped if name in LabelOptions.model_fields and name not in gone}
            try:
                found.append(LabelOptions.model_validate(LabelOptions.stored_defaults | values, context={}))
                break
            except ValidationError:
                continue
    return found


def _not_default(options: LabelOptions) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in LabelOptions.model_fields if name != "more_data"}
    return {name: value for name, value in values.items() if value != LabelOptions.model_fields[name].default}


def _with(options: LabelOptions | None, values: Mapping[str, Any]) -> LabelOptions:
    return (options or LabelOptions.model_construct()).model_copy(update=values)


def _list_earlier(options: LabelOptions) -> Source:
    try:
        return Source(options, list_splits(options))
    except InputError as error:
        message = f"The model learnt from {place_of(options)}, which can no longer be read. {error.message}"
        raise InputError(message, f"{error.advice}\nOr set earlier_data=false to go on without it.") from None


def _list_later(own: LabelOptions, first: LabelOptions) -> Source:
    """With those options of the first dataset that can be meant for this one too."""
    said = _not_default(first)
    own = _with(own, {name: said[name] for name in _OF_ANY_DATASET if name in said} | _fitting_layout(own, first))
    listings = list_splits(own)
    listing = listings["train"]
    entries = listing.table.entries if listing.table else ()
    if listing.format == "labelme" or not all(is_made_up(one.name) or is_background(one.name) for one in entries):
        # The first dataset's values mean nothing in one that names its own classes.
        said.pop("classes", None)
        if names := [mark for mark in said.pop("ignore", ()) if isinstance(mark, str) and not mark.startswith("#")]:
            said["ignore"] = names
        if listing.format != "masks" or len(entries) > 2:
            said.pop("mask_values", None)
    taken: dict[str, Any] = {name: said[name] for name in ("classes", "ignore", "mask_values") if name in said}
    return Source(_with(own, taken), listings)


def _fitting_layout(own: LabelOptions, first: LabelOptions) -> dict[str, Any]:
    if own.images or own.masks or not (own.data and own.data.is_dir() and first.masks):
        return {}
    is_relative = not any(place and place.is_absolute() for place in (first.images, first.masks))
    fits = is_relative and patterns.is_pattern(masks := own.data / first.masks) and patterns.find(masks)
    return {"images": first.images, "masks": first.masks} if fits else {}
