"""A DICOM series as one volume: a folder of slices, or one file of frames. Only its grid and modality are kept.

ITK's own reader of series spreads the slices evenly, whatever their positions, so they are put in order here.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtui.data.rasters import itk
from segtui.data.rasters.geometry import Axis
from segtui.data.rasters.grids import LPS_TO_RAS, scan_geometry
from segtui.data.rasters.header import Header, check_claim
from segtui.data.rasters.storage import DICOM_SUFFIXES, dicom_files, is_dicom_image, version
from segtui.errors import InputError

_FILES_TRIED = 16  # to tell the slices of a series from separate pictures
_MOST_OFFSET = 0.2  # of a step between slices. Scanners may round positions to a tenth of a millimetre.
_CONVERT = "Convert it to NIfTI, as dcm2niix does."
_RUN_LENGTHS = b"1.2.840.10008.1.2.5"
# Each value's tag, and that of the sequence which holds it in a file of many frames.
_POSITION, _DIRECTIONS, _SPACING = (0x0020, 0x0032, 0x9113), (0x0020, 0x0037, 0x9116), (0x0028, 0x0030, 0x9110)
_INTERCEPT, _SLOPE = (0x0028, 0x1052, 0x9145), (0x0028, 0x1053, 0x9145)


class _Frame(NamedTuple):
    path: Path
    number: int  # within its file
    series: str
    modality: str
    is_scout: bool
    layout: tuple[int, ...]  # rows, columns and bands
    dtype: np.dtype
    position: tuple[float, ...]  # of its first pixel. Like the next two, it is empty where the file is silent.
    directions: tuple[float, ...]  # along a row, and down a column
    spacing: tuple[float, ...]  # between rows and between columns

    @property
    def is_placed(self) -> bool:
        return bool(self.position and self.spacing and self.directions and self.normal.any())

    @property
    def normal(self) -> np.ndarray:
        return np.cross(self.directions[:3], self.directions[3:])


def is_series(folder: Path) -> bool:
    """Whether the folder is one item. If it is not, each DICOM file in it is, as radiographs are."""
    files, seen = dicom_files(folder, _FILES_TRIED), set()
    if not all(file.name.lower().endswith(DICOM_SUFFIXES) for file in files):
        return True
    for file in files:
        with contextlib.suppress(InputError):  # reading it names the problem
            frame = _frames(file)[0]
            if frame.series in seen and (frame.is_placed or frame.modality in ("CT", "MR", "PT")):
                return True
            seen.add(frame.series)
    return False


def read_header(path: Path) -> Header:
    if not path.is_dir() and not is_dicom_image(path):
        message = f"{path} is DICOM, but no scan: it may hold contours (RTSTRUCT), a segmentation (SEG) or a report."
        raise InputError(message, "Export labels as NIfTI or NRRD masks, as 3D Slicer does.")
    if not (files := dicom_files(path) if path.is_dir() else [path]):
        raise InputError(f"{path} is a folder, and holds no DICOM images.", "Name an image, or the folder of a series.")
    return _header(path, tuple((file, version(file)) for file in files))


@functools.lru_cache(8)  # the review opens a series again for each slice that it shows
def _header(path: Path, files: tuple[tuple[Path, object], ...]) -> Header:
    frames, affine = _one_series(path, [frame for file, _ in files for frame in _frames(file)]), None
    if all(frame.is_placed for frame in frames):
        normal = frames[0].normal
        frames.sort(key=lambda frame: float(normal @ frame.position))
        affine, (down, across) = np.eye(4), frames[0].spacing
        affine[:3, :2] = np.reshape(frames[0].directions, (2, 3)).T * (across, down)
        affine[:3, 2], affine[:3, 3] = _step(path, frames), frames[0].position
        affine = LPS_TO_RAS @ affine
    elif frames[0].path != frames[-1].path:
        message = f"{path} has no usable geometry: its slices do not say where they lie, so their order is unknown."
        raise InputError(message, "Export the original series, and not a screen capture of it.")
    first, dtype = frames[0], np.result_type(*{frame.dtype for frame in frames})
    (rows, columns, bands), dtype = first.layout, np.dtype("float32") if dtype.kind == "f" else dtype
    check_claim(path, 0, 0, len(frames) * rows * columns * bands * dtype.itemsize)
    axes = [Axis("Q" if affine is None else "Z", len(frames))] * (len(frames) > 1) + [Axis("S", bands, True)] * (
        bands > 1
    )
    geometry, places = scan_geometry(axes, affine, first.spacing[::-1]), tuple((one.path, one.number) for one in frames)
    modality = first.modality if re.fullmatch("[A-Z]{2,8}", first.modality) else None
    return Header("dicom", (rows, columns), bands, dtype.name, len(frames), geometry, modality=modality, frames=places)


def _frames(path: Path) -> list[_Frame]:
    with itk.opened(path, "dicom") as reader:
        (columns, rows, count), dtype = (*reader.GetSize(), 1)[:3], itk.number_type(reader)

    def text(key: str) -> str:
        return reader.GetMetaData(key).strip("\0 ") if reader.HasMetaDataKey(key) else ""

    # SimpleITK shows nothing that lies within a sequence, as the position of each frame does.
    raw = path.read_bytes() if count > 1 or not text("0020|0032") else b""

    def values(tag: tuple[int, int, int], length: int) -> list[tuple[float, ...]]:
        found = _nested(raw, *tag) or [text(f"{tag[0]:04x}|{tag[1]:04x}")]
        shared = found * count if len(found) == 1 and tag != _POSITION else found
        return [_numbers(one, length) for one in shared] if len(shared) == count else [()] * count

    if len({*zip(values(_INTERCEPT, 1), values(_SLOPE, 1), strict=True)}) > 1:
        raise InputError(f"{path} rescales each of its frames differently, which segtui can't read.", _CONVERT)
    layout = rows, columns, reader.GetNumberOfComponents()
    if layout[2] > 1 and dtype.itemsize > 1 and _RUN_LENGTHS in (raw or path.read_bytes())[:1024]:  # GDCM misreads it
        raise InputError(f"{path} has deep colours in run lengths, which segtui can't read.", "Save it uncompressed.")
    about = text("0020|000e"), text("0008|0060"), "LOCALIZER" in text("0008|0008"), layout, dtype
    grids = zip(values(_POSITION, 3), values(_DIRECTIONS, 6), values(_SPACING, 2), strict=True)
    return [_Frame(path, number, *about, *grid) for number, grid in enumerate(grids)]


def _nested(raw: bytes, group: int, element: int, sequence: int) -> list[str]:
    """The decimal strings of one tag in every sequence of one kind, whether or not the file states their types."""
    outer, inner = (re.escape(np.array([group, tag], "<u2").tobytes()) for tag in (sequence, element))
    pattern = outer + rb".{4,8}\xfe\xff\0\xe0.{4,200}?" + inner + rb"(?:DS(.)\0|(.)\0\0\0)"
    return [
        raw[one.end() : one.end() + (one[1] or one[2])[0]].decode("latin-1") for one in re.finditer(pattern, raw, re.S)
    ]


def _numbers(text: str, length: int) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.strip("\0 ").split("\\")))
    except ValueError:
        return ()
    return numbers if len(numbers) == length and np.isfinite(numbers).all() else ()


def _one_series(path: Path, frames: Sequence[_Frame]) -> list[_Frame]:
    """Scouts, and single pictures beside a stack such as a dose report, are passed over."""
    stacks: list[list[_Frame]] = []
    for frame in [frame for frame in frames if not frame.is_scout] or frames:
        if stack := next((stack for stack in stacks if _are_alike(stack[0], frame)), None):
            stack.append(frame)
        else:
            stacks.append([frame])
    stacks = [stack for stack in stacks if stack[0].is_placed] or stacks
    if len(stacks := [stack for stack in stacks if len(stack) > 1] or stacks) > 1:
        counts = ", ".join(str(len(stack)) for stack in stacks[:8]) + ", ..." * (len(stacks) > 8)
        message = f"{path} holds {len(stacks)} DICOM series or views (slices in each: {counts}), where one is needed."
        raise InputError(message, "Give each a folder of its own.")
    return stacks[0]


def _are_alike(one: _Frame, other: _Frame) -> bool:
    ours, theirs = (frame.directions + frame.spacing for frame in (one, other))
    same = (one.series, one.layout, len(ours)) == (other.series, other.layout, len(theirs))
    return same and all(abs(a - b) < 1e-3 for a, b in zip(ours, theirs, strict=True))


def _step(path: Path, frames: Sequence[_Frame]) -> np.ndarray:
    """From each slice to the next. With a tilted gantry, that is not at right angles to them."""
    if len(frames) == 1:
        return frames[0].normal
    positions = np.array([frame.position for frame in frames])
    gaps = np.diff(depths := positions @ frames[0].normal)
    if gaps.min() < 1e-3:
        one, other = frames[gaps.argmin() :][:2]
        names = f" ({one.path.name} and {other.path.name})" * (one.path != other.path)
        raise InputError(
            f"{path} has several slices at {depths[gaps.argmin()]:g} mm{names}: phases, echoes or copies.",
            f"Give each phase or echo a folder of its own. Or c{_CONVERT[1:]}",
        )
    step = (positions[-1] - positions[0]) / len(gaps)
    offsets = np.linalg.norm(positions - positions[0] - np.arange(len(frames))[:, None] * step, axis=1)
    if offsets.max() <= _MOST_OFFSET * gaps.mean():
        return step
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    counts, widest = np.rint(gaps / usual), gaps.argmax()
    between = f"between {frames[widest].path.name} and {frames[widest + 1].path.name}"
    if counts.min() == 1 < counts.max() and np.abs(gaps / usual - counts).max() <= _MOST_OFFSET:
        lacking = f"a slice at {depths[widest] + usual:g} mm, {between}"
        in_all = f" ({counts.sum() - len(gaps):.0f} are missing in all)" * bool(counts.sum() > len(frames))
        message = f"{path} is missing {lacking}{in_all}. The others are {usual:.4g} mm apart."
        raise InputError(message, "Copy or export the whole series again.")
    message = f"{path} has slices that are not evenly spaced along one line: {gaps.min():.4g} to {gaps.max():.4g} mm."
    raise InputError(message, "Resample it to one spacing, and save it as NIfTI or NRRD.")


def load(header: Header) -> np.ndarray:
    """[slices, H, W, bands]. ITK gives most CT 32 bits, so it is held in 16 for as long as its values allow."""
    shape = (header.slices, *header.shape, header.bands)
    voxels = np.empty(shape, "int16" if header.dtype == "int32" else header.dtype)
    decoded = functools.lru_cache(1)(lambda path: itk.decode(path, "dicom"))
    for index, (path, number) in enumerate(header.frames):
        if (pixels := decoded(path)[number]).shape != shape[1:]:
            raise InputError(f"{path} has changed since it was checked.", "Start the run again.")
        if voxels.dtype != header.dtype and not -32768 <= pixels.min() <= pixels.max() <= 32767:
            voxels = voxels.astype(header.dtype)
        voxels[index] = pixels
    return voxels
