"""Decides what each item still needs, and takes it from its frames to its files."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from segtui.data.classes import Class
from segtui.data.formats.class_files import classes_to_json
from segtui.data.rasters.header import Window
from segtui.errors import InputError
from segtui.inference.expected import Expected
from segtui.inference.frames import Frame, Source
from segtui.inference.items.claim import writing_item
from segtui.inference.items.ledger import Ledger
from segtui.inference.items.manifest import Entry
from segtui.inference.items.pipeline import LARGE_PIXELS, Plan
from segtui.inference.items.previews import Previews
from segtui.inference.items.provenance import Content, OtherSettings, Provenance, short_digest
from segtui.inference.items.receipts import Receipt, Staging
from segtui.inference.outputs.item import OBJECT_FORMATS, ItemFiles, Style, drawn
from segtui.inference.overlays import PREVIEW_PIXELS
from segtui.inference.prediction import Prediction
from segtui.workloads.predict.images import Image, Images
from segtui.workloads.predict.model import STYLE, Model
from segtui.workloads.predict.options import FORMATS, PredictOptions
from segtui.workloads.predict.prompt_file import PromptFile

PROGRESS_CELLS = 256  # along each side of a frame
_REDO = "Set overwrite=true to replace them, or choose another output."


@dataclass
class Predicting:
    options: PredictOptions
    output: Path
    images: Images
    expected: Expected
    prompts: PromptFile | None
    model: Model
    provenance: Provenance
    ledger: Ledger
    previews: Previews

    def __post_init__(self) -> None:
        self.edited: list[str] = []  # files that somebody changed, which this run left alone

    def plan(self, entry: Entry) -> Plan:
        image, provenance = self.images.locate(entry), self.provenance
        if self.prompts:
            if image.name not in self.prompts.objects:
                return Plan(outcome="no_prompts")
            prompts = short_digest(self.prompts.objects[image.name])
            provenance = replace(provenance, settings=provenance.settings | {"prompts": prompts})
        formats, receipt = set(self.options.formats), Receipt.of_item(self.output, image.name)
        if header := receipt.header():
            there = {kind: [(self.output / name).exists() for name in names] for kind, names in header["files"].items()}
            redo = self.options.overwrite and header["run"] != provenance.run
            if not redo and (plan := self._settled(image, provenance, header, there)):
                return plan
            # Formats from earlier runs are made again too, so that an item's files always show the same masks.
            formats |= {kind for kind, exist in there.items() if any(exist) or not exist}
        source = Source(image.files, self.expected)
        if self.prompts and not source.is_single:
            raise InputError(f"{image.source} has many frames, and prompts are for single images.", "Use `track`.")
        task = Task(self, image, source, [kind for kind in FORMATS if kind in formats], provenance, receipt)
        task.earlier_run = header["run"] if header else None
        receipt.refuse_strangers(task.files.first_names())
        return Plan(task)

    def _settled(self, image: Image, provenance: Provenance, header: Any, there: dict[str, list[bool]]) -> Plan | None:
        """None if the item is to be done again: a file of it has gone, or it only lacks a format."""
        wanted = self.options.formats
        if not all(exists for kind in wanted for exists in there.get(kind, ())):
            return None
        if not any(any(exist) or not exist for exist in there.values()):
            return None
        if not Content(image.files).matches(header):
            raise InputError(f"Its masks in {self.output} were made from another file of the same name.", _REDO)
        earlier = Provenance.read(header)
        if not there.keys() & OBJECT_FORMATS:  # the style of objects has had no say in its files
            earlier.settings.update({name: provenance.settings[name] for name in STYLE})
        if difference := provenance.difference(earlier):
            raise OtherSettings(self.output, image.name, difference)
        return Plan() if there.keys() >= set(wanted) else None

    def load(self) -> Callable[[tuple[Task, Frame]], Prediction]:
        predict, _ = self.model.loaded

        def run(given: tuple[Task, Frame]) -> Prediction:
            task, frame = given
            return predict(task.image.name, self._watched(frame, task.source))

        return run

    def _watched(self, frame: Frame, source: Source) -> Frame:
        """Moves the progress bar as a long or large item is read."""
        if source.is_single and source.pixels <= LARGE_PIXELS:
            return frame

        seen = np.zeros((PROGRESS_CELLS, PROGRESS_CELLS), bool)  # windows overlap, and come in any order
        down, across = (PROGRESS_CELLS / side for side in frame.shape)

        def read(window: Window) -> np.ndarray:
            self.ledger.advance(min(((frame.index or 0) + float(seen.mean())) / source.count, 0.999))
            top, left, height, width = window
            rows = slice(round(top * down), round((top + height) * down))
            seen[rows, round(left * across) : round((left + width) * across)] = True
            return frame.read(window)

        return replace(frame, read=read)


class Task:
    def __init__(
        self,
        work: Predicting,
        image: Image,
        source: Source,
        formats: list[str],
        provenance: Provenance,
        receipt: Receipt,
    ) -> None:
        self.image, self.source, self.pixels = image, source, source.pixels
        self._work, self._receipt, self._staging = work, receipt, Staging(work.output)
        self.earlier_run: str | None = None  # whose result this one is to replace
        style = Style(work.options.simplify, work.options.min_area)
        self.files = ItemFiles(image.name, image.stem, source, formats, style, self._staging)
        self._header = {"source": image.name, "model": work.options.model, **asdict(provenance), "formats": formats}

    @property
    def _classes(self) -> Sequence[Class]:
        return self._work.model.loaded[1]

    def frames(self) -> Generator[tuple[Task, Frame], None, None]:
        self._header |= Content(self.image.files).record()
        with closing(self.source.frames()) as frames:
            for frame in frames:
                yield self, frame

    def write(self, given: tuple[Task, Frame], prediction: Prediction) -> int:
        frame, previews = given[1], self._work.previews
        masks = self.files.write(frame, prediction, self._classes)
        if previews.wanted and frame.index in (None, self.source.count // 2):
            place = "" if frame.index is None else f":{frame.index}"
            previews.add(drawn(frame, prediction, self._classes, PREVIEW_PIXELS), self.image.name + place)
        return masks

    def finish(self) -> None:
        self.files.finish()
        header = self._header | {"classes": classes_to_json(self._classes), "frames": self.files.frames}
        work, receipt = self._work, self._receipt
        # By stem, as two runs may give a.jpg and a.png the one name a.png.
        with writing_item(work.output, self.image.stem, work.provenance.run, self.earlier_run, receipt.made_by):
            work.edited += receipt.commit(header, self._staging, self.files.coco_lines)

    def close(self) -> None:
        with closing(self._staging):
            self.files.close()
