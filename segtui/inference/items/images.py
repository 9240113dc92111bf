"""The items of a run, each with its files and the name that its masks take."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from segtui.config.items import is_manifest
from segtui.data.images import is_predicted
from segtui.data.rasters import SCAN_SUFFIXES, is_series
from segtui.errors import InputError
from segtui.inference.items.listing import MEDIA_SUFFIXES, as_stored, inputs_in, item_name, joined, list_entries, locate
from segtui.inference.items.manifest import Entry, read_manifest

SUFFIXES = (*MEDIA_SUFFIXES, *SCAN_SUFFIXES)

_NUMBERED = re.compile(r"_\d{4}\.")  # far quicker to rule out
_CHANNEL = re.compile(r"(.+)_(\d{4})\.(?:nii(?:\.gz)?|nrrd|nhdr|mha|mhd)", re.I)


class Images:
    def __init__(self, data: Path, bands: int) -> None:
        """`bands` is what the model takes, or 1 if it takes no image that is spread over several files."""
        self._folder = data if data.is_dir() else data.parent
        listed = read_manifest(data) if is_manifest(data) else list_entries(data, SUFFIXES)
        if is_series(data):  # it is an item itself, so names start above it
            data = Path(os.path.normpath(data.absolute()))
            self._folder, listed = data.parent, [one._replace(path=f"{data.name}/{one.path}") for one in listed]
        # By name, as a manifest may spell one file in two ways, and two ranks would then do it at once.
        self.by_name = {item_name(entry.path, self._folder): entry for entry in listed}
        self.repeated = len(listed) - len(self.by_name)
        self._channels = _channels(list(self.by_name), bands) if bands > 1 else {}
        for names in self._channels.values():
            for name in names[1:]:
                del self.by_name[name]
        self.entries = list(self.by_name.values())
        stems = list(map(self._stem, self.by_name))
        counts = Counter(stems)
        self.sharing_a_stem = {name for name, stem in zip(self.by_name, stems, strict=True) if counts[stem] > 1}

    def locate(self, entry: Entry) -> tuple[str, list[Path]]:
        """The item's name, and its file with any that hold further bands."""
        name, source = locate(entry, self._folder)
        more = [as_stored(f"{source.parent}/{Path(other).name}") for other in self._channels.get(name, ())[1:]]
        return name, [source, *more]

    def mask_stem(self, name: str) -> str:
        return name if name in self.sharing_a_stem else self._stem(name)

    @staticmethod
    def refuse_as_output(output: Path) -> None:
        """A folder of the user's own pictures would pass for predictions from then on, and drop out of datasets."""
        if is_predicted(output) or not output.is_dir():
            return
        # Asked again afterwards, as another worker may have written its first mask meanwhile.
        if (theirs := [entry.path for entry in inputs_in(output, SUFFIXES)]) and not is_predicted(output):
            raise InputError(
                f"{output / theirs[0]} is in the way: the output holds images that predict did not write "
                f"({len(theirs):,}), and they would be taken for its masks.",
                f"Give the masks a folder of their own, such as {output / 'predicted'}.",
            )

    def _stem(self, name: str) -> str:
        if name in self._channels:
            return name[: name.rindex("_")]
        if (lower := name.lower()).endswith(SUFFIXES):
            return name[:-7] if lower.endswith(".nii.gz") else name[: name.rindex(".")]
        is_folder = Path(joined(self._folder, self.by_name[name].path)).is_dir()
        return name if is_folder else os.path.splitext(name)[0]  # noqa: PTH122 (faster)


def _channels(names: list[str], bands: int) -> dict[str, list[str]]:
    """nnU-Net keeps the bands of `case` as case_0000, case_0001 and so on. Keyed by the first of each full set."""
    cases = defaultdict(list)
    for match in sorted(filter(None, map(_CHANNEL.fullmatch, filter(_NUMBERED.search, names))), key=lambda one: one[0]):
        cases[match[1]].append((int(match[2]), match[0]))
    sets = (found for found in cases.values() if [number for number, _ in found] == list(range(bands)))
    return {found[0][1]: [name for _, name in found] for found in sets}
