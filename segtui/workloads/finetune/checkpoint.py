"""What a run leaves behind: the state that `segtui resume` continues from, and the tuned model."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from segtui.errors import InputError, SegtuiError
from segtui.models.hub import quiet_transformers
from segtui.models.sam2.image import sam2_processor
from segtui.models.sam2.training import TrainingStep
from segtui.record.files import atomic_write, sync_folder, temporary_name

LOWER_THE_RATE = "Lower lr, or set precision=fp32, and start a new run."


@dataclass
class Progress:
    """How far training has come, over all attempts."""

    data: str
    iou_before: float | None = None
    steps: int = 0
    timed_samples: int = 0
    timed_s: float = 0.0
    epoch_s: list[float] = field(default_factory=list)


class Checkpoints:
    def __init__(self, artifacts: Path, step: TrainingStep) -> None:
        self.state_file, self.model_folder = artifacts / "resume.pt", artifacts / "checkpoint"
        self._step = step
        for half_written in artifacts.glob(".checkpoint.*.tmp"):  # by an attempt that was killed
            shutil.rmtree(half_written, ignore_errors=True)
        for half_written in artifacts.glob(".resume.pt.*.tmp"):
            half_written.unlink(missing_ok=True)

    def save_state(self, progress: Progress) -> None:
        """Only the weights that train are saved: the rest come from the base model again."""
        parameters = self._step.parameters
        if not torch.stack([parameter.isfinite().all() for parameter in parameters.values()]).all():
            message = f"The weights are no longer finite after step {progress.steps}."
            raise SegtuiError(message, LOWER_THE_RATE, kind="non-finite-loss")
        state = {
            "progress": asdict(progress),
            "parameters": {name: parameter.detach() for name, parameter in parameters.items()},
            "optimizer": self._step.optimizer.state_dict(),
            "scaler": self._step.scaler.state_dict(),
        }
        with atomic_write(self.state_file) as file:
            torch.save(state, file)

    def restore_state(self, data: str) -> Progress | None:
        if not self.state_file.exists():
            return None
        advice = f"Start a new run, or delete {self.state_file} to resume from the beginning."
        try:
            state = torch.load(self.state_file, map_location="cpu", weights_only=True)
            progress = Progress(**state["progress"])
            with torch.no_grad():
                for name, parameter in self._step.parameters.items():
                    parameter.copy_(state["parameters"][name])
            # The saved settings include which kernels to use, and this attempt may have another device.
            groups = self._step.optimizer.state_dict()["param_groups"]
            self._step.optimizer.load_state_dict({"state": state["optimizer"]["state"], "param_groups": groups})
            self._step.scaler.load_state_dict(state["scaler"])
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception:  # zip, pickle and shape errors alike
            raise InputError(f"{self.state_file} is damaged, or belongs to another model.", advice) from None
        if progress.data != data:
            raise InputError("The data has changed since this run began.", advice)
        return progress

    def save_model(self, facts: dict[str, Any]) -> Path:
        """The folder appears whole or not at all."""
        staging, replaced = temporary_name(self.model_folder), temporary_name(self.model_folder)
        try:
            with quiet_transformers():
                self._step.model.save_pretrained(staging)
                sam2_processor(self._step.model.config).save_pretrained(staging)
            (staging / "training.json").write_text(json.dumps(facts, indent=1) + "\n", encoding="utf-8")
            for path in staging.iterdir():
                shutil.copymode(staging / "training.json", path)  # safetensors ignores the umask, and locks a team out
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            if self.model_folder.exists():
                self.model_folder.rename(replaced)
            staging.rename(self.model_folder)
            sync_folder(self.model_folder.parent)
        finally:
            for leftover in (staging, replaced):
                shutil.rmtree(leftover, ignore_errors=True)
        return self.model_folder
