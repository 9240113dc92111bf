"""What every format's reader is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from segtui.data.labels.listing import Listing
from segtui.data.labels.mask_files import MaskFile
from segtui.data.masks.ids import Background


class Source(NamedTuple):
    """Where a dataset is: a folder or file, and its two folders if they were named outright."""

    data: Path | None
    images: Path | None = None
    masks: Path | None = None


@dataclass(frozen=True, slots=True)
class Settings:
    """`finetune`'s options for reading objects. Classes do not depend on them."""

    void: bool = True
    background: Background = "auto"
    skip_crowds: bool = True
    for_objects: bool = False  # it holds out its own share of VOC, and has no use for class files or a test split

    def mask(self, path: Path) -> MaskFile:
        return MaskFile(path, self.void, self.background)


Splits = dict[str, Listing]  # train, and val and test if there are any. Data without splits is all train.

# None if the source is not in the reader's format. If it is but can't be read, the reader raises an InputError.
Reader = Callable[[Source, Settings], Splits | None]
