"""What the soak runs. Each kind of work knows how far it has come, and what its files must be."""

from __future__ import annotations

import hashlib
import json
import random
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.soak_job import STEPS
from segtui.record.state.reader import read_run
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder

ITEMS, EPOCHS, SWEEP_RUNS = 30, 6, 4
JOB = Path(__file__).with_name("soak_job.py")


def make_inputs(inputs: Path) -> None:
    """Tiny random models, and drawn images with their labels."""
    from PIL import Image

    from tests.tiny import save_tiny_sam2
    from tests.tiny_semantic import save_tiny_checkpoint, save_tiny_dino
    from tests.workloads.train.conftest import draw_shapes

    save_tiny_sam2(inputs / "sam2")
    save_tiny_dino(inputs / "dino")
    for seed in (0, 1):
        save_tiny_checkpoint(inputs / f"semantic-{seed}", seed=seed)
    for number in range(ITEMS):
        photo, labels = draw_shapes(number)
        labelled = {"shapes/images": photo, "shapes/masks": labels} if number < 8 else {}
        for name, pixels in {"photos": photo, **labelled}.items():
            (inputs / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(inputs / name / f"{number}.png")


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _sets(**options: object) -> list[str]:
    return [f"--set={key}={value}" for key, value in options.items()]


class Work:
    reports_its_end = True  # so it needs no supervisor to end well

    def __init__(self, name: str, place: Path, inputs: Path) -> None:
        self.name, self.place, self.inputs = name, place, inputs

    def arguments(self, *flags: str) -> list[str]:
        raise NotImplementedError

    def count(self, moment: str) -> int:
        """It rises whenever the work passes such a moment."""
        raise NotImplementedError

    def faults(self, state: RunState) -> Iterator[str]:
        """After every attempt, however it ended."""
        raise NotImplementedError

    def outcome(self, state: RunState) -> dict[str, str]:
        """What must be the same as in an unbroken run."""
        return {}

    def awaiting(self, moment: str, rng: random.Random) -> Callable[[], bool]:
        target = self.count(moment) + (self.stride(rng) if moment == "middle" else 1)
        return lambda: self.count(moment) >= target

    def stride(self, rng: random.Random) -> int:
        return rng.randint(1, STEPS - 2)


class Command(Work):
    reports_its_end = False

    def arguments(self, *flags: str) -> list[str]:
        sweep = ["--sweep=x=a,b", "--repeats=2"] if self.name == "sweep" else []
        command = [sys.executable, str(JOB), str(self.place), *(["{x}"] if sweep else [])]
        return ["run", "--device=cpu", "--set=limits.grace=0.2", *sweep, *flags, "--", *command]

    def count(self, moment: str) -> int:
        return _text(self.place / "journal").count(f" {moment}\n")

    def faults(self, state: RunState) -> Iterator[str]:
        journal = Counter(_text(self.place / "journal").splitlines())
        if self.count("overlap"):
            yield "done twice: two jobs, or a job and an orphan, ran at once"
        runs = [state]
        if state.spec.is_sweep:
            runs = [read_run(RunFolder(path)) for path in state.folder.path.parent.glob("[!.]*")]
            runs = [run for run in runs if run.spec.parent]
            if state.status == "ok" and [run.status for run in runs] != ["ok"] * SWEEP_RUNS:
                yield f"wrongly ok: the sweep's runs are {[run.status for run in runs]}"
        for run in runs:
            for held in run.attempts:
                prefix = f"{run.id} 0.{held.number}"
                if journal[f"{prefix} start"] > 1:
                    yield f"done twice: {prefix} started its job twice"
                if held.outcome and held.outcome.status == "ok":
                    if not journal[f"{prefix} ending"]:
                        yield f"wrongly ok: the job of {prefix} never finished"
                    if held is not run.attempts[-1]:
                        yield f"done twice: {prefix} was ok, and was started again"


class Model(Work):
    def _logs(self) -> list[str]:
        return [_text(path) for path in sorted(self.place.glob("home/runs/*/ranks/*/output.log"))]

    def _half_written(self) -> set[Path]:
        raise NotImplementedError

    def awaiting(self, moment: str, rng: random.Random) -> Callable[[], bool]:
        if moment != "saving":
            return super().awaiting(moment, rng)
        earlier = self._half_written()
        return lambda: bool(self._half_written() - earlier)

    def _digests(self, paths: list[Path], root: Path, run: str) -> dict[str, str]:
        contents = {str(path.relative_to(root)): path.read_bytes().replace(run.encode(), b"") for path in paths}
        return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}

    def _differences(self, state: RunState) -> Iterator[str]:
        if not (file := self.inputs / f"{self.name}.json").exists():  # this is the unbroken run
            return
        unbroken, found = json.loads(file.read_text()), self.outcome(state)
        names = {*unbroken, *found} if state.status == "ok" else found
        if differing := sorted(name for name in names if found.get(name) != unbroken.get(name)):
            yield f"{'wrongly ok' if state.status == 'ok' else 'torn'}: unlike an unbroken run's: {differing[:5]}"


class Training(Model):
    def arguments(self, *flags: str) -> list[str]:
        if self.name == "train":
            options = _sets(data=self.inputs / "shapes", model=self.inputs / "dino", scale=1, crop=36, batch_size=2)
        else:
            options = _sets(generate=5, generate_size=64, generate_objects=2, model=self.inputs / "sam2")
        preset = "train" if self.name == "train" else "sam2-finetune"
        return ["--preset", preset, "--device=cpu", *options, *_sets(epochs=EPOCHS, overlays=1), *flags]

    def count(self, moment: str) -> int:
        line = {"start": "-- train\n", "middle": ": mean loss", "ending": "\nepoch 6/6"}[moment]
        return sum(log.count(line) for log in self._logs())

    def awaiting(self, moment: str, rng: random.Random) -> Callable[[], bool]:
        if moment == "ending" and (self.count("ending") or rng.random() < 0.5):  # or else as the last epoch ends
            return lambda: any(self.place.glob("home/runs/*/artifacts/finished.json"))
        return super().awaiting(moment, rng)

    def stride(self, rng: random.Random) -> int:
        return 1

    def _half_written(self) -> set[Path]:
        return set(self.place.glob("home/runs/*/artifacts/.*.tmp"))

    def outcome(self, state: RunState) -> dict[str, str]:
        if state.status != "ok":
            return {}
        root, scores = state.folder.artifacts, ("miou", "last_miou", "best_step", "iou_before", "iou_after", "steps")
        weights = self._digests(list(root.glob("[!.]*/model.safetensors")), root, state.id)
        return weights | {name: repr(state.results.get(name)) for name in scores}

    def faults(self, state: RunState) -> Iterator[str]:
        from safetensors import SafetensorError, safe_open

        root = state.folder.artifacts
        try:
            if (root / "resume.pt").exists():
                with zipfile.ZipFile(root / "resume.pt") as saved:
                    saved.testzip()
            for path in root.glob("[!.]*/model.safetensors"):
                safe_open(path, "numpy")
        except (zipfile.BadZipFile, SafetensorError) as error:
            yield f"torn: saved weights do not open: {error}"
        # The state is saved just after an epoch's line, so only the latest epoch may be done again.
        epochs = [int(number) for log in self._logs() for number in re.findall(r"^epoch (\d+)/", log, re.MULTILINE)]
        if epochs != sorted(epochs):
            yield f"lost: saved epochs were trained again: {epochs}"
        yield from self._differences(state)


class Items(Model):
    def __init__(self, name: str, place: Path, inputs: Path) -> None:
        super().__init__(name, place, inputs)
        self.output = place / "out"
        self._written: dict[Path, int] = {}

    def arguments(self, *flags: str, other_settings: bool = False) -> list[str]:
        if self.name == "predict":
            options = _sets(model=self.inputs / f"semantic-{other_settings:d}", formats="png,coco")
        else:
            options = _sets(model=self.inputs / "sam2", points_per_side=4 + other_settings, conf=0, stability=0)
        places = _sets(data=self.inputs / "photos", output=self.output)
        return ["--preset", self.name, "--device=cpu", *options, *places, *flags]

    def _finished(self) -> list[Path]:
        return list(self.output.glob("[!.]*.png" if self.name == "predict" else "[!.]*.masks.json"))

    def count(self, moment: str) -> int:
        if moment == "start":  # the model has been loaded
            return sum(log.count(f"-- {self.name}ing") > 1 for log in self._logs())
        return len(self._finished()) // (ITEMS if moment == "ending" else 1)

    def stride(self, rng: random.Random) -> int:
        return rng.randint(1, ITEMS // 5)

    def _half_written(self) -> set[Path]:
        return {*self.output.glob(".*.tmp"), *self.output.glob(".segtui/**/staging/*/*")}

    def outcome(self, state: RunState) -> dict[str, str]:
        return self._digests([path for path in self.output.glob("[!.]*") if path.is_file()], self.output, state.id)

    def faults(self, state: RunState) -> Iterator[str]:
        written = {path: path.stat().st_mtime_ns for path in self._finished()}
        if changed := [path.name for path, time in self._written.items() if written.get(path) != time]:
            yield f"done twice: finished items were written again, or have gone: {changed[:5]}"
        self._written = written
        yield from self._differences(state)


KINDS: dict[str, type[Work]] = {
    "command": Command,
    "sweep": Command,
    "train": Training,
    "finetune": Training,
    "predict": Items,
    "segment": Items,
}
