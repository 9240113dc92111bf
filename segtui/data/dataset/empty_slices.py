"""Decides for a dataset which volumes' empty slices are unlabelled, and leaves those out of their cases."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.dataset.case import Case
from segtui.data.dataset.scan import ScannedFile
from segtui.data.dataset.sparse import Painting
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.masks.coded import is_blank
from segtui.errors import InputError
from segtui.units import some_names

_FLAT, _DOUBTFUL, _PLAIN = 3, 8, 12  # flatness, times the number of sheets up to three


def find_sparse(files: Sequence[ScannedFile], mapping: ClassMapping, option: str) -> tuple[set[int], ClassMapping]:
    """The `id` of each file whose empty slices are unlabelled, and the mapping with a note or a problem about them."""
    stacks = [(file, file.painting) for file in files if file.painting]
    if option == "background" or all(mapping.ids[one] == IGNORE for one in mapping.ids if is_blank(one)):
        return set(), mapping
    if option == "unlabelled":
        return {id(file) for file, _ in stacks}, mapping
    empty = [file for file, one in stacks if not any(map(np.any, one.planes))]
    flat, doubtful = ([file for file, one in stacks if _evidence(one) >= least] for least in (_FLAT, _DOUBTFUL))
    sparse = [file for file, one in stacks if _evidence(one) >= _PLAIN and one.sheets > 1]
    is_habit = len(flat) > 0.75 * (len(stacks) - len(empty))
    if sparse and is_habit:  # the plain ones speak for the rest
        sparse = flat + empty
    elif unsure := [
        file for file in (flat if is_habit and len(flat) > 4 else doubtful) if id(file) not in map(id, sparse)
    ]:
        problem = InputError(
            f"The labels of {_names(unsure)} lie in single slices between empty ones. The objects could be that flat, "
            "or the other slices could be unlabelled.",
            "Set empty_slices=unlabelled if only some slices were painted, or empty_slices=background if all were.",
        )
        return set(), replace(mapping, problems={**mapping.problems, "empty-slices": problem})
    note = (
        f"Only some slices are painted in {len(sparse):,} of {len(stacks):,} volumes ({_names(sparse)}), so the others "
        "count in neither loss nor score. If they are truly empty, set empty_slices=background."
    )
    return set(map(id, sparse)), replace(mapping, notes={**mapping.notes, "empty-slices": note}) if sparse else mapping


def only_painted(case: Case, file: ScannedFile) -> Case:
    assert file.painting
    (slices, rows, columns), counts = file.painting.planes, list(case.counts)
    unlabelled = np.count_nonzero(~rows) * np.count_nonzero(~columns) - file.painting.strays
    for index in np.flatnonzero(~slices).tolist():
        if blank := next(filter(is_blank, file.contents[index].pixels), None):
            pixels = Counter(counts[index].pixels) - Counter({case.mapping.ids[blank]: int(unlabelled[index])})
            digest = hashlib.sha256(counts[index].digest.encode() + rows.tobytes() + columns.tobytes()).hexdigest()
            counts[index] = replace(counts[index], pixels=dict(pixels), digest=digest[:16])
    return replace(case, counts=counts, painted=file.painting.planes)


def _evidence(painting: Painting) -> float:
    return painting.flatness * min(painting.sheets, 3)


def _names(files: Sequence[ScannedFile]) -> str:
    return some_names([file.item.name or file.item.labels.path.name for file in files])
