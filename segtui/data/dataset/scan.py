"""Decodes every file of a dataset once, so that whatever is wrong with it is named before training starts."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from segtui.data.dataset.contents import Contents, Tissue, read_contents
from segtui.data.dataset.duplicates import THUMBNAIL_SIDE, make_thumbnail
from segtui.data.dataset.sparse import Painting, Profiles
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.listing import LabelledImage, Labels, Listing, check_size, refuse
from segtui.data.labels.mask_files import ClassesAndObjects, MaskFile
from segtui.data.masks.coded import grey
from segtui.data.rasters import Raster, open_raster, pictures
from segtui.data.rasters.familiar import Look, is_transparency
from segtui.data.rasters.intensity import without_nodata
from segtui.data.rasters.recent import forget_recent
from segtui.data.rasters.storage import stored_files
from segtui.errors import InputError

_THREADS = 4  # the decoders work outside the interpreter lock
_CHUNK = 32
_PIXELS_AT_ONCE = 40_000_000  # in all threads together; a larger file is read alone
_SAMPLED_PIXELS = 2_000_000  # of a split's deep images, for their percentiles


@dataclass(frozen=True, slots=True)
class ScannedFile:
    item: LabelledImage
    raster: Raster
    digest: str  # of the image's bytes
    labels: Sequence[Labels]  # of each slice
    contents: Sequence[Contents]  # of each slice's labels
    thumbnail: bytes  # of the middle slice
    deep_pixels: np.ndarray | None  # a sample, [n, bands], if they have more than 8 bits
    look: Look  # without a band that is only transparency
    tissue: Tissue | None  # of any image but an ordinary picture
    painting: Painting | None = None  # of a stack
    mapping: ClassMapping = field(
        default_factory=lambda: ClassMapping((), {})
    )  # until its whole dataset has been decoded

    @property
    def bands(self) -> int:
        return len(self.look.median)

    @property
    def mask(self) -> Raster | None:
        """The file of its classes, if that is one mask."""
        labels = self.labels[0].classes if isinstance(self.labels[0], ClassesAndObjects) else self.labels[0]
        return labels.raster if isinstance(labels, MaskFile) else None


def scan(listing: Listing, on_file: Callable[[], object]) -> list[ScannedFile]:
    """Decodes each series of the listed files. Raises one InputError for all their problems."""
    refuse(listing.source, listing.problems)
    scanned, problems, budget = [], [], _Budget(_PIXELS_AT_ONCE)
    sampled = min(max(_SAMPLED_PIXELS // max(len(listing.images), 1), 32), 1 << 16)
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for start in range(0, len(listing.images), _CHUNK):
            chunk = listing.images[start : start + _CHUNK]
            for future in [pool.submit(_scan_file, item, sampled, budget) for item in chunk]:
                try:
                    scanned += future.result()
                except InputError as error:
                    problems.append(error)
                on_file()
    finally:
        pool.shutdown(cancel_futures=True)  # so that a stop does not wait for the rest
    refuse(listing.source, problems)
    return scanned


def with_planes_numbered(splits: Mapping[str, list[ScannedFile]]) -> dict[str, list[ScannedFile]]:
    """Numbers the classes of masks that have a plane for each alike in all files, which no one file can settle.

    They count from 0 if every pixel of the dataset is in a plane. Otherwise 0 is left for the background.
    """
    files = [file for own in splits.values() for file in own if isinstance(file.labels[0], MaskFile)]
    counts = {file.mask.bands for file in files if file.mask and _first_plane(file) is not None}
    alike = [file for file in files if file.mask and file.mask.header.kind != "picture" and file.mask.bands in counts]
    numbered = {id(file): _with_first_plane(file, 1) for file in alike}
    if not any(grey(0) in one.pixels for file in numbered.values() for one in file.contents):
        numbered = {key: _with_first_plane(file, 0) for key, file in numbered.items()}
    return {split: [numbered.get(id(file), file) for file in own] for split, own in splits.items()}


def _first_plane(file: ScannedFile) -> int | None:
    return file.labels[0].first_plane if isinstance(file.labels[0], MaskFile) else None


def _with_first_plane(file: ScannedFile, value: int) -> ScannedFile:
    if _first_plane(file) == value:
        return file
    labels = [replace(one, first_plane=value) for one in file.labels if isinstance(one, MaskFile)]
    contents, tissue = [read_contents(one, one.coded()) for one in labels], file.tissue
    if tissue and _first_plane(file) == 1:
        tissue = replace(tissue, markings=[grey(max((one.value or 0) - 1, 0)) for one in tissue.markings])
    return replace(file, labels=labels, contents=contents, tissue=tissue)


class _Budget:
    """Lets threads work at once only while their files are small enough together."""

    def __init__(self, total: int) -> None:
        self._total, self._free, self._changed = total, total, threading.Condition()

    @contextlib.contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        amount = min(amount, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            forget_recent()
            with self._changed:
                self._free += amount
                self._changed.notify_all()


def _scan_file(item: LabelledImage, sampled: int, budget: _Budget) -> list[ScannedFile]:
    series, digest, scanned = open_raster(item.image, item.channels).all_series(), hashlib.sha256(), []
    for path in (file for image in (item.image, *item.channels) for file in stored_files(image)):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    for raster, labels in map(item.labels.fitted, series):
        held_slices = raster.slices if raster.header.is_scan else 1
        with budget.hold(raster.shape[0] * raster.shape[1] * held_slices):
            if raster.series:
                digest.update(b"next series")
            scanned.append(_decode(item, raster, digest.hexdigest()[:32], labels, max(sampled // len(series), 1)))
    return scanned


def _decode(item: LabelledImage, raster: Raster, digest: str, labels: Sequence[Labels], sampled: int) -> ScannedFile:
    """Decodes all of an image and its labels, and keeps a thumbnail and some of its pixels."""
    if raster.is_photo:
        # Well above the thumbnail's size, so that a JPEG's blocks are averaged as any other file's pixels are.
        reduced = pictures.read_reduced(raster.path, (4 * THUMBNAIL_SIDE,) * 2)
        look = Look.of(reduced[::2, ::2].reshape(-1, raster.bands), deep=False)
        contents = [read_contents(one, one.coded()) for one in labels]
        check_size(raster.path, raster.shape, item.labels.path, contents[0].shape)
        return ScannedFile(item, raster, digest, labels, contents, make_thumbnail(reduced), None, look, None)
    deep, step, count = raster.dtype != np.uint8, raster.step_for(512), -(-sampled // raster.slices)
    random, for_tissue = np.random.default_rng(0), np.random.default_rng(1)
    parts, spread, tissues, contents, thumbnail = [], [], [], [], b""
    transparent, profiles = not deep and raster.bands == 4, Profiles(raster) if raster.is_stack else None
    for index, one in enumerate(labels):
        pixels = without_nodata(raster.read_every(step, index), raster.geometry.nodata)
        if not raster.is_stack:
            forget_recent()  # so that a huge image and its mask are not held at once
        if index == raster.slices // 2:
            thumbnail = make_thumbnail(pixels)
        transparent = transparent and is_transparency(pixels[..., 3])
        flat = pixels.reshape(-1, raster.bands)
        parts.append(flat if len(flat) <= count else flat[random.integers(len(flat), size=count)])
        spread.append(flat[:: raster.slices | 1].copy())  # an odd step does not keep to the same columns
        contents.append(read_contents(one, coded := one.coded()))
        check_size(raster.path, raster.shape, item.labels.path, contents[-1].shape)
        tissues.append(Tissue.of(pixels, coded, step, -(-count // 4), for_tissue))
        if profiles:
            profiles.add(index, coded)
    look = Look.of(np.concatenate(spread)[:, : 3 if transparent else None], deep)
    deep_pixels, tissue = np.concatenate(parts) if deep else None, Tissue.joined(tissues)
    painting = profiles.painting(labels) if profiles else None
    return ScannedFile(item, raster, digest, labels, contents, thumbnail, deep_pixels, look, tissue, painting)
