"""One item's files, in each of the formats."""

from __future__ import annotations

import json
import shutil
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from segtui.data.classes import Class
from segtui.data.formats.class_files import classes_to_json, is_class_file
from segtui.data.instances import Instances
from segtui.data.masks.class_maps import suffix_like, write_class_maps, write_class_png, write_maps
from segtui.data.overlay import OVERLAY_PIXELS, class_overlay
from segtui.data.prediction import Prediction
from segtui.data.video_writer import VideoWriter
from segtui.inference.frames import Frame, Source
from segtui.inference.outputs.annotations import coco_annotations, labelme_document, outlined, yolo_text
from segtui.inference.outputs.folder import Draft
from segtui.inference.outputs.geojson import FeatureCollection
from segtui.inference.outputs.objects import ObjectCollector, Objects, classes_in
from segtui.inference.outputs.ranking import look_of
from segtui.inference.outputs.sizes import Row, Sizes

_COMMON_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")  # LabelMe and ultralytics open these
_PICTURE_FOLDERS = {"coco": "coco-frames", "yolo": "yolo/images", "labelme": "labelme"}
_MOST_IN_16_BITS = 65534  # in a mask, 65535 marks pixels that are not labelled
_BY_SLICE = "The model takes flat images, so an object counts once in each slice."

# Receipts name the table's objects as a format of their own, so that a table from before them is made again.
OBJECT_ROWS = "objects"
OBJECT_FORMATS = frozenset({*_PICTURE_FOLDERS, "ids", "geojson", OBJECT_ROWS})
# The settings that change only how objects are listed, and the formats that they bear on.
STYLE = {"simplify": frozenset({"yolo", "labelme", "geojson"}), "min_area": OBJECT_FORMATS}


class ItemFiles:
    def __init__(self, draft: Draft, stem: str, source: Source) -> None:
        self._draft, self._stem, self._source = draft, stem, source
        self._name, self.formats, self._staging = draft.receipt.name, sorted(draft.formats), draft.staging
        self._classes: Sequence[Class] = ()
        self._video: VideoWriter | None = None
        self._frames: list[dict[str, Any]] = []  # what the ranking needs of each
        self._sizes = Sizes(source.series, source.is_for_volumes)
        self._collector = ObjectCollector(draft.provenance.settings["min_area"], OBJECT_ROWS in self.formats)
        self._collections: dict[str, FeatureCollection] = {}
        self._headings: dict[str, None] = {}  # of its rows in the table of objects
        self._highest_id = 0
        self.counts: Counter[str] | None = None  # of its objects by class, if they were looked for
        index = None if source.is_single else 0
        # The files of the first frame, so that one that is in the way is found before the model runs.
        names = [self._file(kind, index) for kind in self.formats if kind not in ("coco", "table", OBJECT_ROWS)]
        draft.receipt.refuse_strangers(names + [self._picture(kind, index) for kind in self._picture_formats(index)])

    def write(self, frame: Frame, prediction: Prediction, classes: Sequence[Class]) -> int:
        """Returns the number of masks: the model's own objects, or else the classes found."""
        self._classes = classes
        if "png" in self.formats:
            self._write_class_map(frame, prediction.labels)
        if "overlays" in self.formats:
            self._write_overlay(frame, drawn(frame, prediction, classes, OVERLAY_PIXELS))
        if "table" in self.formats:
            self._sizes.add(frame.index or 0, prediction.labels, classes)
        if prediction.instances is not None or OBJECT_FORMATS.intersection(self.formats):
            row, depth = self._sizes.row_of(frame.index or 0)
            if (objects := self._collector.add(frame, prediction, classes, row["place"], depth)) is not None:
                self._write_objects(objects, row)
            self._write_pictures(frame)
        self._frames.append({"index": frame.index, "uncertainty": prediction.uncertainty, "look": look_of(frame)})
        return len(classes_in(prediction.labels, classes) if prediction.instances is None else prediction.instances)

    def commit(self, facts: dict[str, Any]) -> None:
        if self._video is not None:
            video, self._video = self._video, None
            video.close()
        if (series := self._source.series) and not self._source.is_single:
            if "png" in self.formats:
                write_class_maps(self._add("png", 0), self._slices("png", np.int16), self._classes, series)
            if "ids" in self.formats:
                write_maps(self._add("ids", 0), self._slices("ids", np.uint32), self._id_type, series)
        for collection in self._collections.values():
            collection.finish()
        facts = facts | {"classes": classes_to_json(self._classes), "frames": self._frames, "counts": self.counts}
        if "table" in self.formats:
            facts |= {"sizes": self._sizes.rows, "headings": list(self._headings)}
        self._draft.commit(self._stem, facts, self._staging.scratch("lines"))

    def close(self) -> None:
        with closing(self._staging):
            if self._video is not None:
                self._video.close()

    def _frame_stem(self, index: int | None) -> str:
        return self._stem if index is None else f"{self._stem}/{index:05}"

    def _label_stem(self, index: int | None) -> str:
        """A photo called classes.jpg keeps its suffix, or its labels would be taken for the list of classes."""
        stem = self._frame_stem(index)
        reserved = any(is_class_file(Path(stem + suffix)) for suffix in (".json", ".txt"))
        return self._name if reserved else stem

    @property
    def _id_type(self) -> type:
        return np.uint16 if self._highest_id <= _MOST_IN_16_BITS else np.uint32

    def _file(self, kind: str, index: int | None) -> str:
        stem, series = self._frame_stem(index), self._source.series
        name, suffix = (self._stem, suffix_like(series[0])) if series else (stem, ".png")
        if kind == "png":
            return name + suffix
        if kind == "ids":
            return f"ids/{name}{'.tif' if suffix == '.png' and self._id_type == np.uint32 else suffix}"
        if kind == "geojson":  # `index` then counts the series of a file that has several
            return f"geojson/{stem if len(series) > 1 else name}.geojson"
        if kind == "overlays":
            return f"overlays/{stem}.jpg" if series else f"overlays/{self._stem}.mp4"
        stem = self._label_stem(index)
        return f"yolo/labels/{stem}.txt" if kind == "yolo" else f"labelme/{stem}.json"

    def _add(self, kind: str, index: int | None) -> Path:
        return self._staging.add(kind, self._file(kind, index))

    def _add_line(self, line: dict[str, Any]) -> None:
        """For the files of the whole folder. A run that only looks for what is done never reads these."""
        with self._staging.scratch("lines").open("a") as file:
            file.write(json.dumps(line) + "\n")

    def _write_class_map(self, frame: Frame, labels: np.ndarray) -> None:
        if not self._source.series:
            write_class_png(self._add("png", frame.index), labels, self._classes)
        elif not self._source.is_single:
            self._keep_slice("png", frame.index, labels.astype(np.int16, copy=False))
        else:
            write_class_maps(self._add("png", None), [labels], self._classes, self._source.series)

    def _write_ids(self, index: int | None, cut: Instances) -> None:
        ids, series = cut.properties["value"], self._source.series
        self._highest_id = max(int(ids.max(initial=0)), self._highest_id if series else 0)
        if series and not self._source.is_single:
            self._keep_slice("ids", index, cut.painted(ids.astype(np.uint32)))
        elif (path := self._add("ids", index)).suffix == ".png" or not series:
            Image.fromarray(cut.painted(ids.astype(self._id_type))).save(path)
        else:
            write_maps(path, [cut.painted(ids.astype(self._id_type))], self._id_type, series)

    def _keep_slice(self, kind: str, index: int | None, values: np.ndarray) -> None:
        """On disk, as a stack may be larger than memory."""
        self._staging.scratch(f"{kind}-{index}").write_bytes(zlib.compress(np.ascontiguousarray(values).data, 1))

    def _slices(self, kind: str, dtype: type) -> Iterator[np.ndarray]:
        for index, shape in enumerate(one.shape for one in self._source.series for _ in range(one.slices)):
            packed = self._staging.scratch(f"{kind}-{index}").read_bytes()
            yield np.frombuffer(zlib.decompress(packed), dtype).reshape(shape)

    def _write_overlay(self, frame: Frame, picture: np.ndarray) -> None:
        if self._source.series:
            Image.fromarray(picture).save(self._add("overlays", frame.index), format="JPEG", quality=90)
            return
        if self._video is None:
            rate = self._source.video.rate or Fraction(25)
            self._video = VideoWriter(self._add("overlays", None), (picture.shape[0], picture.shape[1]), rate)
        self._video.write(picture)

    def _write_objects(self, objects: Objects, row: Row) -> None:
        self.counts = (self.counts or Counter()) + Counter(objects.counts)
        if OBJECT_ROWS in self.formats:
            self._write_rows(objects, row)
        for z, (index, cut) in enumerate(zip(objects.indices, objects.cuts, strict=True)):
            if "ids" in self.formats:
                self._write_ids(index, cut)
            if "geojson" in self.formats:
                self._write_features(index, cut, objects, z)
            self._write_annotations(index, cut)

    def _write_rows(self, objects: Objects, row: Row) -> None:
        row["counts"] = objects.counts
        if len(objects.cuts) > 1 and not objects.is_3d:
            row["note"] = f"{row['note']} {_BY_SLICE}".strip()
        columns = objects.columns()
        self._headings |= dict.fromkeys(columns)
        self._add_line({"objects": columns})

    def _write_features(self, index: int | None, cut: Instances, objects: Objects, z: int) -> None:
        place, geometry = objects.place, objects.geometry
        index, time = (place.get("series"), place.get("time", 0)) if self._source.series else (index, 0)
        if (name := self._file("geojson", index)) not in self._collections:
            self._collections[name] = FeatureCollection(self._add("geojson", index), geometry)
        self._collections[name].add(cut, self._classes, self._draft.provenance.settings["simplify"], z, time)

    def _write_annotations(self, index: int | None, cut: Instances) -> None:
        as_polygons, (height, width) = "yolo" in self.formats or "labelme" in self.formats, cut.shape
        objects = outlined(cut, self._draft.provenance.settings["simplify"]) if as_polygons else []
        if "coco" in self.formats:
            image: dict[str, Any] = {"file_name": self._name, "height": height, "width": width}
            if index is not None:
                image |= {"file_name": f"{self._frame_stem(index)}.png", "source": self._name, "index": index}
            self._add_line({"image": image, "annotations": coco_annotations(cut)})
        if "yolo" in self.formats:
            self._add("yolo", index).write_text(yolo_text(objects, self._classes, (height, width)))
        if "labelme" in self.formats:
            picture = PurePosixPath(self._picture("labelme", index)).name
            document = labelme_document(objects, self._classes, (height, width), picture)
            self._add("labelme", index).write_text(json.dumps(document))

    def _picture_formats(self, index: int | None) -> list[str]:
        """A COCO file names the image itself, unless that is one frame of many."""
        return [kind for kind in _PICTURE_FOLDERS if kind in self.formats and (kind != "coco" or index is not None)]

    @property
    def _is_common_picture(self) -> bool:
        plain = all(one.dtype == np.uint8 and one.bands in (1, 3) for one in self._source.series)
        return plain and self._source.is_single and self._source.path.suffix.lower() in _COMMON_PICTURES

    def _picture(self, kind: str, index: int | None) -> str:
        suffix = self._source.path.suffix if self._is_common_picture else ".png"
        return f"{_PICTURE_FOLDERS[kind]}/{self._label_stem(index)}{suffix}"

    def _write_pictures(self, frame: Frame) -> None:
        """Copies, not links: the folder may go to a laptop, and ultralytics rewrites JPEGs that it finds damaged."""
        original = self._source.path if self._is_common_picture else None
        for kind in self._picture_formats(frame.index):
            path = self._staging.add(kind, self._picture(kind, frame.index))
            if original is None:
                Image.fromarray(frame.photo()[0]).save(original := path, format="PNG", compress_level=1)
            else:
                shutil.copyfile(original, path)


def drawn(frame: Frame, prediction: Prediction, classes: Sequence[Class], most_pixels: int) -> np.ndarray:
    photo, step = frame.photo(most_pixels)
    numbers = None if prediction.instances is None else prediction.instances.id_map()[::step, ::step]
    return class_overlay(photo, prediction.labels[::step, ::step], classes, numbers)
