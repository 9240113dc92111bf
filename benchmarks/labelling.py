"""What 100 actions in `segtui label` are worth, and how quickly the screen answers them.

A simulated person labels a set's training images from nothing, through the real screen in a pseudo-terminal. They see
the prediction by accepting it, reading the mask from disk and undoing that, which is not counted. Every stroke, click,
undo of a bad mask and lasting accept is. `train` then learns from the labels as they stood at several points, and is
scored on the set's own validation split by its last weights.

    python -m benchmarks.labelling [--only camvid nuclei pixels] [--keep FOLDER]
"""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Figure, finish, test_data
from benchmarks.label_terminal import Cell, Screen, Stuck, is_written
from benchmarks.label_user import largest_error, largest_merge, stroke_in

STREET = "sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,cyclist"
ACTIONS = (17, 13, 11, 11, 10, 10, 10, 9, 9)  # on each image, with its accept
CURVE_AFTER, CURVE_S = (1, 2, 4, 9), 60  # images, and the time of each training


@dataclass(frozen=True)
class Set:
    images: str
    masks: str
    classes: str
    held_out: tuple[str, str]
    has_objects: bool = False


SETS = {
    "camvid": Set("train", "trainannot", STREET, ("val", "valannot")),
    "nuclei": Set("train/images", "train/masks", "background,nucleus", ("val/images", "val/masks"), has_objects=True),
}


class Person:
    def __init__(self, screen: Screen, labels: Path, of: Set, masks: Path, timings: dict[str, list[float]]) -> None:
        self.screen, self.labels, self.of, self.masks, self.timings = screen, labels, of, masks, timings
        self._class, self._taught = 0, set[int]()

    def label_image(self, actions: int) -> int:
        """Gives how many actions it took."""
        screen, name = self.screen, self.screen.image
        stored = np.array(Image.open(self.masks / f"{name}.png")).astype(int)
        truth = (stored > 0).astype(int) if self.of.has_objects else np.where(stored == 11, -1, stored)
        layout, avoid = screen.place(truth.shape), np.zeros(truth.shape, bool)
        cells, done, clicked = (layout.rows, layout.columns), 0, np.zeros(truth.shape, bool)
        while done < actions - 1:
            shown, numbers = self._look(name, truth.shape)
            error = largest_error(truth, shown, avoid)
            merged = largest_merge(stored, numbers, clicked) if self.of.has_objects else None
            if merged is not None and (error is None or merged.sum() > error[1].sum()):
                clicked |= merged
                if path := stroke_in(merged, merged, cells, layout.step):
                    done += self._click(cell := path[len(path) // 2])
                    found = np.array(Image.open(self.labels / "objects" / f"{name}.png"))
                    number = found[layout.pixel_near(cell[1] + 0.5, cell[0] + 0.5)]
                    if number and (found == number).sum() > 2 * merged.sum() and done < actions - 1:
                        self._key("u")  # SAM2 took far more than the object
                        done += 1
            elif error is None:
                break
            elif path := stroke_in(error[1], truth == error[0], cells, layout.step):
                done += self._stroke(error[0], path)
                # The brush may be too coarse for it, and a person would then move on.
                avoid |= error[1] & (len(path) == 1)
            else:
                avoid |= error[1]
        self._key("a")
        return done + 1

    def _look(self, name: str, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        def read(kind: str, absent: int) -> np.ndarray:
            path = self.labels / kind / f"{name}.png"
            return np.array(Image.open(path)).astype(int) if path.exists() else np.full(shape, absent)

        if is_predicted := len(self._taught) > 1:
            self._key("a")
        seen = read("masks", 255), read("objects", 0)
        if is_predicted:
            self._key("u")
        elif self._taught:  # a person goes on to a second class, as if the first were predicted everywhere
            seen[0][:] = self._class
        return seen

    def _key(self, key: str) -> None:
        before = self.screen.bytes
        self.screen.type(key)
        self.screen.until(lambda: self.screen.bytes > before)
        self._settle()

    def _settle(self) -> None:
        self.screen.settle()
        self.screen.until(lambda: is_written(self.labels))

    def _choose(self, tool: str, class_id: int) -> None:
        self.screen.type(tool + "\t" * ((class_id - self._class) % len(self.of.classes.split(","))))
        self.screen.last_byte, self._class = time.monotonic(), class_id
        self._taught.add(class_id)
        self.screen.settle()

    def _stroke(self, class_id: int, path: list[Cell]) -> int:
        self._choose("d", class_id)
        self.screen.settle(quiet_s=0.6)  # the picture of the last undo comes after its heading, and is no stroke's
        screen, before, waits = self.screen, self.screen.bytes, []
        for place, cell in enumerate(path):
            began = time.monotonic()
            screen.mouse(cell, 32 * bool(place))
            with contextlib.suppress(Stuck):  # it changes nothing where that class is drawn already
                screen.until(lambda cell=cell: screen.has_drawn(cell), 0.5)
                waits.append(screen.last_byte - began)
        self.timings["move_s"] += waits
        self.timings["stroke_bytes"].append((drawn := screen.bytes) - before)
        self.timings["prediction_s"].append(self._let_go(path[-1]))
        self.timings["prediction_bytes"].append(screen.bytes - drawn)
        return 1

    def _click(self, cell: Cell) -> int:
        self._choose("s", 1)
        screen = self.screen
        screen.until(lambda: "SAM2" not in screen.line(0))  # the target is for an image that is encoded
        screen.mouse(cell, 0)
        screen.last_byte = time.monotonic()
        screen.settle()
        masks = self.labels / "masks" / f"{screen.image}.png"
        before, began = masks.exists() and masks.stat().st_ino, time.monotonic()
        screen.mouse(cell, 0, "m")
        with contextlib.suppress(Stuck):  # it found nothing
            screen.until(lambda: masks.exists() and masks.stat().st_ino != before, 3)
            self.timings["click_s"].append(time.monotonic() - began)
        self._settle()
        return 1

    def _let_go(self, cell: Cell) -> float:
        """Seconds until the last of the new prediction has been sent."""
        screen, before, began = self.screen, self.screen.bytes, time.monotonic()
        screen.mouse(cell, 0, "m")
        screen.until(lambda: screen.bytes > before)
        screen.settle(quiet_s=0.4)  # the picture comes after the heading
        self._settle()
        return screen.last_byte - began


def label(
    name: str, work: Path, graphics: str, actions: tuple[int, ...]
) -> tuple[dict[int, Path], dict[str, list[float]]]:
    """The labels as they stood after so many actions, and the timings."""
    of, data, labels = SETS[name], test_data() / name, work / f"{name}-{graphics}"
    options = ["--set", f"classes={of.classes}", "--set", "original_labels=false"]
    options += ["--set", "task=objects"] * of.has_objects
    stages, timings, done = {}, defaultdict[str, list[float]](list), 0
    with Screen([data / of.images, "-o", labels, *options], graphics) as screen:
        person, last = Person(screen, labels, of, data / of.masks, timings), ""
        for number, count in enumerate(actions, 1):
            screen.until(lambda last=last: screen.image not in ("", last))
            screen.settle()
            done, last = done + person.label_image(count), screen.image
            if number in CURVE_AFTER:
                stages[done] = shutil.copytree(labels, work / f"{labels.name}-{done}", ignore=lambda *_: [".segtui"])
            screen.type("n")
    return stages, timings


def trained(name: str, labels: Path, work: Path, seconds: int | None) -> dict[str, float]:
    of, held_out = SETS[name], work / f"{name}-held-out"
    if not held_out.exists():
        for kind, folder in zip(("images", "masks"), of.held_out, strict=True):
            shutil.copytree(test_data() / name / folder, held_out / "val" / kind)
    first = ["--set", "mask_values=objects"] if of.has_objects else ["--set", "ignore=11"]
    command = [sys.executable, "-m", "segtui", "train", str(labels), "--json", "--set", f"val_data={held_out / 'val'}"]
    command += [*first, *(["--set", f"train_time={seconds}"] if seconds else [])]
    result = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    if result["status"] != "ok":
        sys.exit(f"train failed: {result['cause']}")
    return {key: round(value, 3) for key, value in result["results"].items() if key in ("last_miou", "last_object_f1")}


def speeds(where: str, timings: dict[str, list[float]]) -> list[Figure]:
    targets = {"move_s": 0.05, "prediction_s": 1, "click_s": 0.5, "stroke_bytes": 50_000, "prediction_bytes": None}
    return [
        Figure(f"{where}: {what} of {len(values)} {name}", round(float(value), 3), at_most=targets[name])
        for name, values in timings.items()
        if values
        for what, value in (("median", statistics.median(values)), ("95th percentile", np.percentile(values, 95)))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*SETS, "pixels"], default=[*SETS, "pixels"])
    parser.add_argument("--keep", type=Path, help="a new folder for the labels")
    parser.add_argument("--no-training", action="store_true")
    arguments, figures, curves = parser.parse_args(), [], {}
    with tempfile.TemporaryDirectory() as scratch:
        (work := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        for graphics in ("sixel", "kitty") if "pixels" in arguments.only else ():
            figures += speeds(graphics, label("camvid", work, graphics, ACTIONS[:2])[1])
        for name in (name for name in SETS if name in arguments.only):
            stages, timings = label(name, work, "blocks", ACTIONS)
            figures += speeds(name, timings)
            if not arguments.no_training:
                curves[name] = {done: trained(name, labels, work, CURVE_S) for done, labels in stages.items()}
                for key, score in trained(name, stages[max(stages)], work, None).items():
                    target = 0.55 if name == "camvid" else None
                    figures.append(Figure(f"{name}: {key} after {max(stages)} actions", score, at_least=target))
    finish("labelling", *figures, curves=curves)


if __name__ == "__main__":
    main()
