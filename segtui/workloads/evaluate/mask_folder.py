"""Finds and reads each image's file in a folder of masks, whatever their values mean."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from segtui.data.dataset import Dataset, Slice
from segtui.data.formats.class_files import OWN_FILE
from segtui.data.formats.folders import children
from segtui.data.images import is_predicted
from segtui.data.masks.coded import CodedMask, Marking
from segtui.data.masks.reading import read_coded
from segtui.data.rasters import Raster, list_rasters, open_raster, raster_stem
from segtui.data.rasters.header import Planes
from segtui.errors import InputError
from segtui.units import some_names
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.file_names import NameMatch, match_names
from segtui.workloads.evaluate.source import Unusable, wrong_size

CELLPOSE_SUFFIX = "_cp_masks"


class MaskFolder:
    """`path` is the folder, or one mask or stack. `files` are those in it that are masks, if not all are."""

    def __init__(
        self,
        path: Path,
        dataset: Dataset,
        samples: Sequence[Slice],
        suffix: str,
        report: Reporter,
        files: Sequence[Path] = (),
    ) -> None:
        self.folder, self._samples = path if path.is_dir() else path.parent, samples
        files = files or (list_rasters(path) if path.is_dir() else [path])
        if not files:
            raise _no_masks(path)
        # Cellpose saves its masks among the images, with its pictures of flows and outlines.
        cellpose = [file for file in files if raster_stem(file).endswith(CELLPOSE_SUFFIX)]
        self.by_cellpose = bool(cellpose) and (not suffix or suffix.endswith(CELLPOSE_SUFFIX))
        if self.by_cellpose:
            files, suffix = cellpose, suffix or CELLPOSE_SUFFIX
        if path.is_file() and len({sample.path for sample in samples}) == 1:
            match = NameMatch({samples[0].path: path.name}, {}, {}, [], "")
        else:
            match = match_names([file.relative_to(self.folder).as_posix() for file in files], dataset, samples, suffix)
        if match.extra:
            report.warn("extra", f"These predictions are of no image, and are not scored: {some_names(match.extra)}.")
        if any(self.folder / match.names.get(one.path, "") == one.labels.path for one in samples):
            report.warn("own-labels", "The predictions are the label files themselves, so the scores mean nothing.")
        self.names, self.missing, self.advice = match.names, match.missing, match.advice

    def read(self, sample: Slice, *, exact: bool = False) -> CodedMask:
        try:
            planes: Planes = "auto" if sample.index is None else "slices"
            path, image = self.folder / self.names[sample.path], sample.raster
            raster = open_raster(path, planes=planes, slot="predicted").onto(image)
            if raster.header.series != image.header.series:
                raise Unusable(f"{path} has {raster.header.series} series, but {image.path} has {image.header.series}.")
            if image.series is not None:
                raster = open_raster(path, planes=planes, slot="predicted", series=image.series)
            _check_fit(raster, sample)
            return read_coded(raster, sample.index, exact=exact or self.by_cellpose)
        except InputError as error:
            raise Unusable(error.message) from None

    @cached_property
    def markings(self) -> dict[Slice, list[Marking]]:
        """What the mask of each slice is marked with."""
        found = {}
        for sample in self._samples:
            if sample.path not in self.missing:
                with contextlib.suppress(Unusable):  # it is named when its turn comes
                    found[sample] = list(self.read(sample).markings.values())
        return found


def _no_masks(path: Path) -> InputError:
    if inner := next(filter(is_predicted, children(path)), None):
        return InputError(f"{path} holds no masks of its own.", f"Name one output of predict, such as {inner}.")
    found = next((file for file in path.glob("*.json") if file.name != OWN_FILE), None)
    advice = f"If {found.name} is their COCO file, give that." if found else "Masks are PNG, TIFF, NIfTI, NRRD or MHA."
    return InputError(f"{path} holds no masks.", advice)


def _check_fit(raster: Raster, sample: Slice) -> None:
    image = sample.raster
    if raster.shape != image.shape:
        raise wrong_size(raster.path, raster.shape, sample)
    if raster.slices != image.slices:
        raise Unusable(f"{raster.path} has {raster.slices} slices, but {sample.case.name} has {image.slices}.")
    if difference := image.grid_difference(raster):
        raise Unusable(f"{raster.path} does not lie on the grid of {sample.case.name}: it has {difference}.")
