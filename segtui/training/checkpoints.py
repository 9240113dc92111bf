"""What training leaves in a run's artifacts: the state that `segtui resume` continues from, and model folders."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from segtui.errors import InputError, SegtuiError, full_disk_explained
from segtui.models.embedding_cache import fingerprint
from segtui.record.storage.files import atomic_write, read_json, sync_folder, temporary_name, write_json
from segtui.training.progress import Progress
from segtui.training.step_meter import LOWER_THE_RATE

CHECKPOINT = "checkpoint"

_FINISHED = "finished.json"


class ResumeFile:
    """Only the tensors that training changes are saved: the rest come from the base model again."""

    NAME = "resume.pt"

    def __init__(
        self,
        artifacts: Path,
        model: torch.nn.Module,
        tensors: Mapping[str, torch.Tensor],
        optimizer: torch.optim.Optimizer,
        scaler: torch.amp.GradScaler,
    ) -> None:
        self.path = artifacts / self.NAME
        self._tensors, self._optimizer, self._scaler = tensors, optimizer, scaler
        self._frozen = fingerprint(each for each in model.parameters() if not each.requires_grad)

    def save(self, progress: Progress) -> None:
        if not torch.stack([tensor.isfinite().all() for tensor in self._tensors.values()]).all():
            message = f"The weights are no longer finite after step {progress.steps}."
            raise SegtuiError(message, LOWER_THE_RATE, kind="non-finite-loss")
        state = {
            "progress": asdict(progress),
            "frozen": self._frozen,
            "parameters": {name: tensor.detach() for name, tensor in self._tensors.items()},
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }
        _remove_half_written(self.path)
        with full_disk_explained(self.path), atomic_write(self.path) as file:
            torch.save(state, file)

    def restore(self, data: str, as_format_1: Callable[[], str] | None = None) -> Progress:
        """The saved progress, with the weights put back as they were then; or a fresh one.

        `data` is a digest of the data. `as_format_1` gives it as an older file holds it, where that differs.
        """
        if not self.path.exists():
            return Progress(data)
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            stored = state["progress"]
            if "iou_before" in stored:  # as format 1 kept it
                stored["scores"] = {"iou_before": stored.pop("iou_before")}
            progress = Progress(**stored)
            if progress.data != data and as_format_1 and progress.data == as_format_1():
                progress.data = data
            if progress.data == data:
                self._load(state)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception:  # zip, pickle and shape errors alike
            raise InputError(f"{self.path} is damaged, or belongs to another model.", "Start a new run.") from None
        advice = "Put it back as it was, or start a new run."
        if progress.data != data:
            raise InputError("The data has changed since this run began.", advice)
        if state.get("frozen", self._frozen) != self._frozen:  # older files do not record it
            raise InputError("The base model has changed since this run began.", advice)
        return progress

    def _load(self, state: dict[str, Any]) -> None:
        with torch.no_grad():
            for name, tensor in self._tensors.items():
                tensor.copy_(state["parameters"][name])
        # The saved settings include which kernels to use, and this attempt may have another device.
        groups = self._optimizer.state_dict()["param_groups"]
        self._optimizer.load_state_dict({"state": state["optimizer"]["state"], "param_groups": groups})
        self._scaler.load_state_dict(state["scaler"])

    def finish(self, results: Mapping[str, Any]) -> None:
        """From here on a resume only repeats these results, so nothing can replace the finished model."""
        write_json(self.path.with_name(_FINISHED), results, sync=True)
        self.path.unlink(missing_ok=True)


def finished_results(artifacts: Path) -> dict[str, Any] | None:
    """The results of an earlier attempt that trained to the end. Raises if training would start over a saved model."""
    results = read_json(artifacts / _FINISHED)
    if results is None and (artifacts / CHECKPOINT).exists() and not (artifacts / ResumeFile.NAME).exists():
        raise InputError(
            f"{artifacts / ResumeFile.NAME} is gone, so a resume would train from step 0 and replace the saved model.",
            f"Start a new run, or move {artifacts / CHECKPOINT} elsewhere first.",
        )
    return results


@contextlib.contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """A path to write a model folder at. It takes the place of `folder` only if the block ends well."""
    _remove_half_written(folder)
    staging = temporary_name(folder)
    try:
        with full_disk_explained(folder):
            yield staging
            for path in staging.iterdir():
                path.chmod(staging.stat().st_mode & 0o666)  # safetensors ignores the umask, and locks a team out
                with path.open("rb") as file:
                    os.fsync(file.fileno())
        _replace_folder(folder, staging)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _replace_folder(folder: Path, new: Path) -> None:
    """NFS can't swap two folders at once. A kill between the renames leaves the old one whole, as NAME.previous."""
    previous = folder.with_name(f"{folder.name}.previous")
    if folder.exists():
        shutil.rmtree(previous, ignore_errors=True)
        folder.rename(previous)
    try:
        new.rename(folder)
    except OSError:
        with contextlib.suppress(OSError):
            previous.rename(folder)
        raise
    sync_folder(folder.parent)
    shutil.rmtree(previous, ignore_errors=True)


def _remove_half_written(path: Path) -> None:
    """By an attempt that was killed."""
    for leftover in path.parent.glob(f".{path.name}.*.tmp"):
        if leftover.is_dir():
            shutil.rmtree(leftover, ignore_errors=True)
        else:
            leftover.unlink(missing_ok=True)
