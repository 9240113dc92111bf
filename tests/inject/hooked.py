"""Runs the loops of a file with the hooks and without, side by side."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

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
        windows = [window for _, window in self.reports(name).trainers[0].losses]
        return [w[at] if isinstance(w, list) else w for w, at in ((windows[0], 4), (windows[-1], 5))]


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
