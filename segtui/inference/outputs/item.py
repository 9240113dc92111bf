"""One item's files, in each of the formats."""

from __future__ import annotations

import json
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from segtui.data.classes import Class
from segtui.data.formats.class_files import classes_to_json, is_class_file
from segtui.data.masks.class_maps import suffix_like, write_class_maps, write_class_png
from segtui.data.overlay import OVERLAY_PIXELS, class_overlay
from segtui.data.prediction import Prediction
from segtui.data.video_writer import VideoWriter
from segtui.inference.frames import Frame, Source
from segtui.inference.outputs.folder import Draft
from segtui.inference.outputs.objects import (
    classes_in,
    coco_annotation,
    labelme_document,
    objects_of,
    outlined,
    yolo_text,
)
from segtui.inference.outputs.sizes import Sizes

_COMMON_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")  # LabelMe and ultralytics open these
_PICTURE_FOLDERS = {"coco": "coco-frames", "yolo": "yolo/images", "labelme": "labelme"}
OBJECT_FORMATS = frozenset(_PICTURE_FOLDERS)
STYLE = ("simplify", "min_area")  # the settings that change only how objects are listed


class ItemFiles:
    def __init__(self, draft: Draft, stem: str, source: Source) -> None:
        self._draft, self._stem, self._source = draft, stem, source
        self._name, self._formats, self._staging = draft.receipt.name, sorted(draft.formats), draft.staging
        self._classes: Sequence[Class] = ()
        self._video: VideoWriter | None = None
        self._frames: list[dict[str, Any]] = []  # what the ranking needs of each
        self._sizes = Sizes(source.series) if "table" in self._formats else None
        index = None if source.is_single else 0
        # The files of the first frame, so that one that is in the way is found before the model runs.
        names = [self._file(kind, index) for kind in self._formats if kind not in ("coco", "table")]
        draft.receipt.refuse_strangers(names + [self._picture(kind, index) for kind in self._picture_formats(index)])

    def write(self, frame: Frame, prediction: Prediction, classes: Sequence[Class]) -> int:
        """Returns the number of masks: the model's own objects, or else the classes found."""
        self._classes = classes
        if "png" in self._formats:
            self._write_class_map(frame, prediction.labels)
        if "overlays" in self._formats:
            self._write_overlay(frame, drawn(frame, prediction, classes, OVERLAY_PIXELS))
        if OBJECT_FORMATS.intersection(self._formats):
            self._write_objects(frame, prediction)
            self._write_pictures(frame)
        if self._sizes is not None:
            self._sizes.add(frame.index or 0, prediction.labels, classes)
        self._frames.append({"index": frame.index, "uncertainty": prediction.uncertainty})
        return len(classes_in(prediction.labels, classes) if prediction.instances is None else prediction.instances)

    def commit(self, facts: dict[str, Any]) -> None:
        if self._video is not None:
            video, self._video = self._video, None
            video.close()
        if "png" in self._formats and self._source.series and not self._source.is_single:
            write_class_maps(self._add("png", 0), self._slices(), self._classes, self._source.series)
        facts = facts | {"classes": classes_to_json(self._classes), "frames": self._frames}
        if self._sizes is not None:
            facts["sizes"] = self._sizes.rows
        self._draft.commit(self._stem, facts, self._staging.scratch("coco"))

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

    def _file(self, kind: str, index: int | None) -> str:
        stem, series = self._frame_stem(index), self._source.series
        if kind == "png":
            return self._stem + suffix_like(series[0]) if series else f"{stem}.png"
        if kind == "overlays":
            return f"overlays/{stem}.jpg" if series else f"overlays/{self._stem}.mp4"
        stem = self._label_stem(index)
        return f"yolo/labels/{stem}.txt" if kind == "yolo" else f"labelme/{stem}.json"

    def _add(self, kind: str, index: int | None) -> Path:
        return self._staging.add(kind, self._file(kind, index))

    def _write_class_map(self, frame: Frame, labels: np.ndarray) -> None:
        if not self._source.series:
            write_class_png(self._add("png", frame.index), labels, self._classes)
        elif not self._source.is_single:  # kept on disk, as a stack may be larger than memory
            packed = zlib.compress(labels.astype(np.int16, copy=False).data, 1)
            self._staging.scratch(f"slice-{frame.index}").write_bytes(packed)
        else:
            write_class_maps(self._add("png", None), [labels], self._classes, self._source.series)

    def _slices(self) -> Iterator[np.ndarray]:
        for index, shape in enumerate(one.shape for one in self._source.series for _ in range(one.slices)):
            packed = self._staging.scratch(f"slice-{index}").read_bytes()
            yield np.frombuffer(zlib.decompress(packed), np.int16).reshape(shape)

    def _write_overlay(self, frame: Frame, picture: np.ndarray) -> None:
        if self._source.series:
            Image.fromarray(picture).save(self._add("overlays", frame.index), format="JPEG", quality=90)
            return
        if self._video is None:
            rate = self._source.video.rate or Fraction(25)
            self._video = VideoWriter(self._add("overlays", None), (picture.shape[0], picture.shape[1]), rate)
        self._video.write(picture)

    def _write_objects(self, frame: Frame, prediction: Prediction) -> None:
        settings, found = self._draft.provenance.settings, objects_of(prediction, self._classes)
        found = found.take(found.areas >= settings["min_area"])
        as_polygons = "yolo" in self._formats or "labelme" in self._formats
        objects = list(outlined(found, settings["simplify"])) if as_polygons else []
        if "coco" in self._formats:
            image: dict[str, Any] = {"file_name": self._name, "height": frame.shape[0], "width": frame.shape[1]}
            if frame.index is not None:
                image |= {
                    "file_name": f"{self._frame_stem(frame.index)}.png",
                    "source": self._name,
                    "index": frame.index,
                }
            # One line a frame, without the ids that only the whole folder can give.
            with self._staging.scratch("coco").open("a") as file:
                file.write(json.dumps({"image": image, "annotations": list(map(coco_annotation, found))}) + "\n")
        if "yolo" in self._formats:
            self._add("yolo", frame.index).write_text(yolo_text(objects, self._classes, frame.shape))
        if "labelme" in self._formats:
            picture = PurePosixPath(self._picture("labelme", frame.index)).name
            document = labelme_document(objects, self._classes, frame.shape, picture)
            self._add("labelme", frame.index).write_text(json.dumps(document))

    def _picture_formats(self, index: int | None) -> list[str]:
        """A COCO file names the image itself, unless that is one frame of many."""
        return [kind for kind in _PICTURE_FOLDERS if kind in self._formats and (kind != "coco" or index is not None)]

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
    return class_overlay(photo, prediction.labels[::step, ::step], classes)
