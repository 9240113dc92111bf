"""Formats that segtui knows and can't read, so that a refusal can name them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from segtui.data.formats.folders import children
from segtui.data.formats.json_files import mentions
from segtui.data.formats.reader import Unlabelled
from segtui.data.rasters.storage import DICOM_SUFFIXES
from segtui.errors import InputError

_EXPORT = "Export the labels as COCO with polygons, or as PNG masks."
_SAVE = "Save the images and the masks as PNG or TIFF files."
BRUSH_EXPORT = re.compile(r"task-\d+-annotation-\d+-by-")

# Endings, words of which the file has one, the format, and what to do.
_KNOWN = (
    ((".xml",), ("<bndbox",), "PASCAL VOC boxes in XML", f"A box has no outline. {_EXPORT}"),
    ((".xml",), ("<annotations>",), "CVAT's or ASAP's own XML", _EXPORT),
    ((".xml",), ("<polygon", "<vertex"), "polygons in XML", _EXPORT),
    ((".json",), ('"_via_', '"shape_attributes"'), "VGG Image Annotator (VIA) labels", _EXPORT),
    ((".json",), ('"from_name"',), "Label Studio's own JSON", _EXPORT),
    ((".json",), ('"classtitle"',), "Supervisely's own JSON", _EXPORT),
    ((".json", ".geojson"), ('"featurecollection"',), "GeoJSON", "Burn it into masks, as gdal_rasterize does."),
    ((".shp", ".gpkg"), (), "vector map layers", "Burn them into masks, as gdal_rasterize does."),
    ((".csv",), ("encodedpixels",), "Kaggle's run lengths in CSV", _EXPORT),
    ((".csv",), ("xmin",), "boxes in CSV", f"A box has no outline. {_EXPORT}"),
    ((".svs", ".ndpi", ".czi", ".nd2", ".lif"), (), "a microscope's own files", _SAVE),
    ((".npy", ".npz"), (), "NumPy arrays", _SAVE),
    ((".h5", ".hdf5"), (), "HDF5 files", _SAVE),
    ((".mat",), (), "MATLAB files", _SAVE),
    ((".tfrecord", ".tfrecords"), (), "TFRecord files", _EXPORT),
    ((".parquet", ".arrow"), (), "Parquet or Arrow tables", _SAVE),
    ((".heic", ".avif", ".jp2"), (), "HEIC, AVIF or JPEG 2000 images", _SAVE),
    ((".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar"), (), "an archive", "Unpack it first."),
)


def unreadable_format(place: Path) -> InputError | None:
    """An error that names the format of this file, or of the files in this folder, if it is a known one."""
    files = list(itertools.islice(_some_files(place, depth=4), 2000))
    if brush := next((path for path in files if BRUSH_EXPORT.match(path.name)), None):
        return InputError(
            f"{place} holds Label Studio's brush export ({brush.name}), whose names do not tell the images.",
            "Export the labels as COCO. Or name each mask after its image and class, as in masks/a_tree.png, and set "
            "masks='masks/{case}_{class}.png'.",
        )
    for endings, words, name, advice in _KNOWN:
        for path in itertools.islice((path for path in files if path.name.lower().endswith(endings)), 5):
            if not words or mentions(path, *words):
                example = f" ({path.relative_to(place)})" if path != place else ""
                verb = "is" if path == place and name == "an archive" else "holds"
                kind = Unlabelled if name == "an archive" else InputError
                return kind(f"{place} {verb} {name}{example}, which segtui can't read.", advice)
    if any(path.suffix.lower() in DICOM_SUFFIXES for path in files):
        return Unlabelled(
            f"{place} holds DICOM files, but no series that is paired with a mask. RTSTRUCT and SEG are not read.",
            "Give each series a folder, and its labels as NIfTI or NRRD, as in images/a/*.dcm and masks/a.nii.gz.",
        )
    return None


def _some_files(place: Path, depth: int) -> Iterator[Path]:
    """A few of each ending from every folder."""
    if not place.is_dir():
        yield place
    elif depth:
        for _, alike in itertools.groupby(
            sorted(children(place), key=lambda path: path.suffix), lambda path: path.suffix
        ):
            for child in itertools.islice(alike, 12):
                yield from _some_files(child, depth - 1)
