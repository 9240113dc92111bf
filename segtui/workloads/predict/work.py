"""Decides what each item still needs, and takes it from its frames to its files."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from segtui.data.overlay import PREVIEW_PIXELS
from segtui.data.prediction import Prediction
from segtui.errors import InputError
from segtui.inference.frames import Frame, Source
from segtui.inference.items.images import Images
from segtui.inference.items.ledger import Ledger
from segtui.inference.items.manifest import Entry
from segtui.inference.items.pipeline import LARGE_PIXELS
from segtui.inference.items.provenance import Content, short_digest
from segtui.inference.items.receipts import Receipt
from segtui.inference.outputs.folder import OutputFolder
from segtui.inference.outputs.item import OBJECT_ROWS, ItemFiles, drawn
from segtui.models.preprocessing import Preprocessing
from segtui.workloads.predict.model import Model
from segtui.workloads.predict.options import PredictOptions
from segtui.workloads.predict.prompt_file import PromptFile
from segtui.workloads.predict.reviewer import Reviewer


@dataclass
class Predicting:
    options: PredictOptions
    folder: OutputFolder
    images: Images
    expected: Preprocessing
    prompts: PromptFile | None
    model: Model
    ledger: Ledger

    def __post_init__(self) -> None:
        formats = self.options.chosen_formats()
        self._formats = [*formats, OBJECT_ROWS] if "table" in formats else formats
        self.reviewer = Reviewer(self.images, self.expected)

    def plan(self, entry: Entry) -> Task | str:
        name, paths = self.images.locate(entry)
        if self.prompts and name not in self.prompts.objects:
            return "no_prompts"
        settings = {"prompts": short_digest(self.prompts.objects[name])} if self.prompts else {}
        if not (draft := self.folder.draft(name, Content(paths), self._formats, **settings)):
            header = Receipt.of_item(self.folder.path, name).header() or {}
            is_alike = header.get("settings", {}).get("min_area") == self.options.min_area
            self.ledger.objects(header.get("counts") if is_alike else None)
            return "skipped"
        source = Source(paths, self.expected)
        if self.prompts and not source.is_single:
            raise InputError(f"{source.path} has many frames, and prompts are for single images.", "Use `track`.")
        return Task(self, name, paths, source, ItemFiles(draft, self.images.mask_stem(name), source))


class Task:
    def __init__(self, work: Predicting, name: str, paths: list[Path], source: Source, files: ItemFiles) -> None:
        self._work, self._name, self._source, self._files = work, name, source, files
        self.pixels, self._reached = source.pixels, 0.0
        self._facts = {"model": work.options.model} | Content(paths).record()

    def frames(self) -> Generator[Frame, None, None]:
        return self._source.frames()

    def predict(self, frame: Frame) -> Prediction:
        predict, _ = self._work.model.loaded
        if self._source.is_single and self.pixels <= LARGE_PIXELS:
            return predict(self._name, frame, None)

        def advance(frames: float) -> None:
            """Moves the progress bar through a long or large item. A volume is ahead of the slice that it began at."""
            self._reached = max(self._reached, min(((frame.index or 0) + frames) / self._source.count, 0.999))
            self._work.ledger.advance(self._reached)

        advance(0)
        return predict(self._name, frame, advance)

    def write(self, frame: Frame, prediction: Prediction) -> int:
        ledger, (_, classes) = self._work.ledger, self._work.model.loaded
        masks = self._files.write(frame, prediction, classes)
        if "png" not in self._files.formats:
            self._work.reviewer.keep(self._name, frame.index, prediction)
        if ledger.previews_wanted and frame.index in (None, self._source.count // 2):
            place = "" if frame.index is None else f":{frame.index}"
            ledger.preview(drawn(frame, prediction, classes, PREVIEW_PIXELS), self._name + place)
        return masks

    def finish(self) -> None:
        self._files.commit(self._facts)
        self._work.ledger.objects(self._files.counts)

    def close(self) -> None:
        self._files.close()
