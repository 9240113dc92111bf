"""The trainings that the screen starts. The folder remembers the latest, so that its model serves the next sitting."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from segtui.config.labels import LabelOptions
from segtui.config.models import resolve_model
from segtui.config.presets import load_preset
from segtui.config.resolve import resolve
from segtui.data.dataset.sources import SOURCES_FILE
from segtui.data.formats.label_folder.folder import WORK
from segtui.errors import InputError, SegtuiError
from segtui.inference.weights import description_of
from segtui.labelling.session import Session
from segtui.launch.start import start_run
from segtui.record.state.reader import read_run
from segtui.record.storage.files import read_json, write_json
from segtui.record.storage.folder import RunFolder
from segtui.workloads.label.options import LabellingOptions

LEAST_TO_HOLD_OUT = 5  # images. With fewer, all are needed to learn from.


class Training:
    def __init__(self, session: Session, options: LabellingOptions, device: str) -> None:
        self._session, self._options, self._device = session, options, device
        self._file = session.folder.path / WORK / "training.json"
        stored = {} if options.model else read_json(self._file) or {}
        paths = stored.get("model"), stored.get("run")
        model, run = (path if isinstance(path, str) and path and Path(path).is_dir() else "" for path in paths)
        self.model, self.run = options.model or model, RunFolder(Path(run)) if run else None
        self.progress = ""

    def start(self) -> RunFolder:
        """On the labels so far and the dataset that they mend, going on from the model if `train` made it."""
        options, labels = self._options, str(self._session.folder.path)
        if not self._session.labelled:
            raise InputError("Nothing is labelled yet.")
        values: dict[str, Any] = {"data": labels, "train_time": options.train_time}
        read_with = options.model_dump(mode="json", include=set(LabelOptions.model_fields), exclude_defaults=True)
        if self._session.collection.is_dataset:
            values |= read_with | {"more_data": [*map(str, options.more_data), labels], "skip_unlabelled": True}
        else:
            values |= {name: value for name, value in read_with.items() if name not in ("data", "classes")}
        if options.task == "classes" or self._has_only_classes():
            values["task"] = "classes"
        if description_of(self.model):
            values["model"] = self.model
        else:
            values["weights"] = options.weights
            if "encoder" in options.model_dump(exclude_defaults=True):
                values["model"] = options.encoder
        if self._session.labelled < LEAST_TO_HOLD_OUT and not self._session.collection.is_dataset:
            values["val_fraction"] = 0
        given = {f"options.{key}": value for key, value in values.items()}
        self.run, self.progress = (
            start_run(resolve(load_preset("train").override(given | {"device": self._device}))),
            "",
        )
        self._remember()
        return self.run

    def _has_only_classes(self) -> bool:
        """Whether it will learn from a dataset that has no objects, beside which those here can't be learnt."""
        if self._session.collection.is_dataset and self._options.data != self._session.folder.path:
            return not self._session.collection.has_objects
        if description_of(self.model).get("task") != "classes":
            return False
        earlier = (read_json(Path(self.model).parent / SOURCES_FILE) or {}).get("datasets", [{}])
        return any(one.get("data") != str(self._session.folder.path) for one in earlier)

    def look(self) -> bool:
        """Whether the training has just ended well. Raises if it has just failed."""
        if (run := self.run) is None:
            return False
        try:
            if (state := read_run(run)).live:
                share = state.progress.total and f" {(state.progress.done or 0) / state.progress.total:.0%}"
                self.progress = f"{state.progress.phase or 'starting'}{share or ''}"
                return False
            if state.status != "ok":
                why = f"{state.cause.message} {state.cause.advice or ''}" if state.cause else f"It was {state.status}."
                raise InputError(f"The training {run.id} gave no model. {why}")
            self.model, self.run = resolve_model(str(run.path)), None
        except SegtuiError:
            self.run = None
            raise
        finally:
            if self.run is None:
                self._remember()
        return True

    def _remember(self) -> None:
        write_json(self._file, {"model": self.model, "run": self.run and str(self.run.path)})
