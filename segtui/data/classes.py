"""The classes of a dataset or a model."""

from __future__ import annotations

from dataclasses import dataclass

IGNORE = -1  # in a map of class ids: a pixel that counts in neither loss nor score


@dataclass(frozen=True, slots=True)
class Class:
    id: int  # the masks' own value, so ids may have gaps
    name: str
    colour: tuple[int, int, int]
