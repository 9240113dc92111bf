"""What every format's reader is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from segtui.data.labels.listing import Listing
from segtui.errors import InputError


class Source(NamedTuple):
    """Where a dataset is: a folder or file, and its two folders if they were named outright."""

    data: Path | None
    images: Path | None = None
    masks: Path | None = None


class UnknownLayout(InputError):
    """No reader made sense of the folder, so its message only says how the last one failed."""


class Unlabelled(InputError):
    """The folder has no labels, but something worth naming: a model's masks, say, or an archive."""


class RivalFolders(InputError):
    """Several folders could hold the labels."""


Splits = dict[str, Listing]  # train, and val and test if there are any. Data without splits is all train.

# None if the source is not in the reader's format. If it is but can't be read, the reader raises an InputError.
Reader = Callable[[Source], Splits | None]
