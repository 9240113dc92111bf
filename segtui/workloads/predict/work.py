"""Decides what each item still needs, and takes it from its frames to its files."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segtui.data.classes import Class
from segtui.data.formats.class_files import classes_to_json
from segtui.data.rasters.header import Window
from segtui.errors import InputError
from segtui.inference.expected import Expected
from segtui.inference.frames import Frame, Source
from segtui.inference.items.ledger import Ledger
from segtui.inference.items.manifest import Entry
from segtui.inference.items.pipeline import LARGE_PIXELS, Plan
from segtui.inference.items.previews import Previews
from segtui.inference.items.provenance import Content, short_digest
from segtui.inference.outputs.folder import Draft, OutputFolder
from segtui.inference.outputs.item import ItemFiles, Style, drawn
from segtui.inference.overlays import PREVIEW_PIXELS
from segtui.inference.prediction import Prediction
from segtui.workloads.predict.images import Image, Images
from segtui.workloads.predict.model import Model
from segtui.workloads.predict.options import PredictOptions
from segtui.workloads.predict.prompt_file import PromptFile

PROGRESS_CELLS = 256  # along each side of a frame


@dataclass
class Predicting:
    options: PredictOptions
    folder: OutputFolder
    images: Images
    expected: Expected
    prompts: PromptFile | None
    model: Model
    ledger: Ledger
    previews: Previews

    def plan(self, entry: Entry) -> Plan:
        image = self.images.locate(entry)
        if self.prompts and image.name not in self.prompts.objects:
            return Plan(outcome="no_prompts")
        settings = {"prompts": short_digest(self.prompts.objects[image.name])} if self.prompts else {}
        if not (draft := self.folder.draft(image.name, Content(image.files), self.options.formats, **settings)):
            return Plan()
        source = Source(image.files, self.expected)
        if self.prompts and not source.is_single:
            raise InputError(f"{image.source} has many frames, and prompts are for single images.", "Use `track`.")
        task = Task(self, image, source, draft)
        draft.receipt.refuse_strangers(task.files.first_names())
        return Plan(task)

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
    def __init__(self, work: Predicting, image: Image, source: Source, draft: Draft) -> None:
        self.image, self.source, self.pixels = image, source, source.pixels
        self._work, self._draft = work, draft
        style = Style(work.options.simplify, work.options.min_area)
        self.files = ItemFiles(image.name, image.stem, source, sorted(draft.formats), style, draft.staging)
        self._facts: dict[str, Any] = {"model": work.options.model}

    @property
    def _classes(self) -> Sequence[Class]:
        return self._work.model.loaded[1]

    def frames(self) -> Generator[tuple[Task, Frame], None, None]:
        self._facts |= Content(self.image.files).record()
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
        facts = self._facts | {"classes": classes_to_json(self._classes), "frames": self.files.frames}
        self._draft.commit(self.image.stem, facts, self.files.coco_lines)

    def close(self) -> None:
        with closing(self._draft.staging):
            self.files.close()
