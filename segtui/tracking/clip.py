"""The video of a run, be it a file, a folder or circles, and the true masks that go with it."""

from __future__ import annotations

from collections.abc import Generator
from fractions import Fraction
from itertools import zip_longest
from pathlib import Path

import numpy as np

from segtui.data.circles import Circles
from segtui.data.images import list_images, natural_key
from segtui.data.masks import read_mask
from segtui.data.video import first_frame, frame_files, read_frames, video_info
from segtui.errors import InputError
from segtui.tracking.options import CIRCLES, VideoOptions

CIRCLE_FRAMES = 50
_USUAL_RATE = Fraction(24)


class Clip:
    """`length` is what to expect, for progress bars: a video file may be wrong about it, or not say."""

    def __init__(self, options: VideoOptions, limit: int | None) -> None:
        self.path, self._limit = Path(options.video), limit
        self.circles: Circles | None = None
        self.stems: list[str] = []  # of a folder's frames, if they tell the frames apart
        self.rate = _USUAL_RATE
        self.length: int | None
        if options.video == CIRCLES:
            self.shape = (options.height, options.width)
            self.circles = Circles(self.shape, options.num_objects, options.radius, options.speed, options.seed)
            self.length = self._limit = limit or CIRCLE_FRAMES
            return
        height, width, _ = first_frame(self.path).shape
        self.shape = (height, width)
        info = video_info(self.path)
        self.rate = info.rate or _USUAL_RATE
        self.length = min(filter(None, (info.frames, limit)), default=None)
        if self.path.is_dir():
            stems = [file.stem for file in frame_files(self.path)]
            self.stems = stems if len({stem.lower() for stem in stems}) == len(stems) else []

    def frames(self, limit: int | None = None) -> Generator[np.ndarray, None, None]:
        limit = min(filter(None, (limit, self._limit)), default=None)
        if self.circles:
            return (self.circles.frame(index) for index in range(limit or 0))
        return read_frames(self.path, limit)

    def name(self, index: int) -> str:
        """What DAVIS would call the frame's mask, without the suffix."""
        return self.stems[index] if index < len(self.stems) else f"{index:05}"

    def read_mask(self, path: Path) -> np.ndarray:
        ids = read_mask(path)
        if ids.shape != self.shape:
            raise InputError(
                f"{path} is {ids.shape[1]}x{ids.shape[0]}, but the video is {self.shape[1]}x{self.shape[0]}.",
                "A mask must have the size of the frames as a player shows them, after any rotation.",
            )
        return ids


class TrueMasks:
    """True masks by frame number. Files go to frames by name, else by number where some are left out, else in order."""

    def __init__(self, clip: Clip, folder: Path | None) -> None:
        self._clip = clip
        self._files = {} if folder is None else _by_frame(clip, folder)
        if self._files:
            self(min(self._files))  # a wrong size is better found before the model loads

    def __call__(self, index: int) -> np.ndarray | None:
        if self._clip.circles:
            return self._clip.circles.truth(index)
        return self._clip.read_mask(self._files[index]) if index in self._files else None


def _by_frame(clip: Clip, folder: Path) -> dict[int, Path]:
    files = list_images(folder) if folder.is_dir() else []
    if not files:
        raise InputError(f"{folder} is not a folder with masks in it.", "Set truth to a folder with one mask a frame.")
    places = {stem.lower(): index for index, stem in enumerate(clip.stems)}
    if named := {places[file.stem.lower()]: file for file in files if file.stem.lower() in places}:
        if len(named) < len(files) == len(places):  # as when one side counts from 0 and the other from 1
            stray = next(file for file in files if file not in named.values())
            raise InputError(
                f"{folder} has as many masks as there are frames, but {stray.name} is not that of any frame.",
                f"Name each mask after its frame, starting with {clip.stems[0]}.png.",
            )
        return named
    numbers = [] if clip.stems else _numbers(files)
    if numbers and (numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers)):
        return dict(zip(numbers, files, strict=True))
    if clip.stems and len(files) != len(clip.stems):
        raise InputError(
            f"The {len(files)} masks in {folder} match the {len(clip.stems)} frames neither in name nor in number.",
            f"Name each mask after its frame, as in {clip.stems[0]}.png.",
        )
    return dict(enumerate(files))


def _numbers(files: list[Path]) -> list[int]:
    """The number in each name, if they differ in nothing else: 00005.png, or take2_005_mask.png."""
    if all(file.stem.isdecimal() for file in files):
        return [int(file.stem) for file in files]
    parts = zip_longest(*(natural_key(file.stem)[0] for file in files))
    varying = [part for part in parts if len(set(part)) > 1]
    numbers = [part for column in varying for part in column if isinstance(part, int)]
    return numbers if len(varying) == 1 and len(numbers) == len(files) else []
