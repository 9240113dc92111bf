"""Runs the loops of a file with the hooks and without, side by side."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from segtui.inject.stream import StreamReader
from segtui.profiling.script.environment import command_environment
from segtui.profiling.script.profile import build_profile
from segtui.profiling.script.reports import Reports

HERE = Path(__file__).parent


@dataclass
class Loops:
    folder: Path
    said: str
    read: dict = field(default_factory=dict)

    def answer(self, name, side="hooked"):
        file = self.folder / side / f"{name}.json"
        assert file.exists(), self.said
        return json.loads(file.read_text())

    def reports(self, name):
        self.answer(name)
        reports = self.read.setdefault(name, Reports(self.folder / "hooked" / name))  # reading removes workers' files
        reports.poll()
        return reports

    def profile(self, name):
        return build_profile(self.reports(name), None)

    def losses(self, name):
        """The first and the last."""
        losses = StreamReader().news(self.reports(name).trainers[0].losses)
        return [losses[0][1], losses[-1][1]]

    def samples(self, name):
        self.answer(name)
        return [read_sample(path.read_bytes()) for path in sorted((self.folder / "hooked" / name).glob("samples/*"))]


def read_sample(file):
    """Its header, with `prediction`, `truth` and `image` as arrays or None. An ignored pixel is -1."""
    import numpy as np

    line, _, pixels = file.partition(b"\n")
    header, parts = json.loads(line), []
    for shape in header["shapes"]:
        parts.append(np.frombuffer(pixels[: np.prod(shape)], np.uint8).reshape(shape))
        pixels = pixels[np.prod(shape) :]
    ids, count = np.array([*header["classes"], *[-1] * 256]), len(header["present"])
    masks = [*(ids[part] for part in parts[:count]), None]
    return {**header, "prediction": masks[0], "truth": masks[1], "image": next(iter(parts[count:]), None)}


def hooked_environment(folder):
    (folder / "reports").mkdir()
    with mock.patch.dict(os.environ, SEGTUI_HOME=str(folder)):
        return command_environment(os.environ, "cpu", folder / "reports")


def run_loops(file, folder, *names, python=sys.executable):
    started = []
    for side, environment in (("hooked", hooked_environment(folder)), ("plain", os.environ)):
        (folder / side).mkdir()
        with (folder / f"{side}.log").open("w") as log:
            command = [python, HERE / "driver.py", HERE / file, folder / side, *names]
            started.append(subprocess.Popen(command, env=environment, cwd=folder / side, stdout=log, stderr=log))
    codes = [process.wait() for process in started]
    said = "".join((folder / f"{side}.log").read_text()[-6000:] for side in ("hooked", "plain"))
    assert codes == [0, 0], said
    return Loops(folder, said)
