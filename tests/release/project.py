"""A user's folder, with segtui's home inside it and stand-ins for Slurm's commands."""

import json
import os
import pickletools
import shlex
import shutil
import struct
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
RECORD = REPOSITORY / "tests/release/0.1.0"
STORED = REPOSITORY / "tests/formats/0.1.0"
STORED_MODELS = REPOSITORY / "tests/formats/6537ade"
STORED_AT = "/project"  # where the stored files say that they are
TEXT = (".json", ".jsonl", ".log", ".sh", ".receipt", ".csv")

PROGRAMS = {
    "python": f'exec {shlex.quote(sys.executable)} "$@"',
    "sbatch": "echo Submitted batch job 42",
    "squeue": "echo PENDING",
    "scancel": "",
    "scontrol": "",
    "srun": 'until [ "$1" = python ]; do shift || exit 1; done; exec "$@"',
}


def recorded(name):
    return json.loads((RECORD / f"{name}.json").read_text())


def files_in(folder):
    return {path: (path.stat().st_ino, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def counts(result):
    assert result["status"] == "ok", result["cause"]
    return {key: result["results"][key] for key in ("done", "skipped", "other_settings", "failed")}


def _replace_in_pickle(data, old, new):
    """Only strings change. Frames, which are optional, are left out because they hold lengths."""
    operations = list(pickletools.genops(data))
    ends = [start for _, _, start in operations[1:]] + [len(data)]
    parts = []
    for (operation, value, start), end in zip(operations, ends, strict=True):
        if isinstance(value, str) and old in value:
            text = value.replace(old, new).encode()
            parts.append(b"X" + struct.pack("<I", len(text)) + text)
        elif operation.name != "FRAME":
            parts.append(data[start:end])
    return b"".join(parts)


def rewrite_runs(runs, change):
    """Applies `change` to each text file of ended runs and their outputs, and keeps the summaries' offsets true."""
    for path in runs.rglob("*"):
        if path.suffix in TEXT:
            path.write_bytes(change(path.read_bytes().decode()).encode())
    for path in runs.rglob("summary.json"):
        summary = json.loads(path.read_text())
        summary["offsets"] = {name: (path.parent / name).stat().st_size for name in summary["offsets"]}
        path.write_text(json.dumps(summary))


def relocate(runs, old, new):
    rewrite_runs(runs, lambda text: text.replace(old, new))
    for path in runs.rglob("*.pkl"):
        path.write_bytes(_replace_in_pickle(path.read_bytes(), old, new))


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


class Project:
    def __init__(self, path, stored=None, source=REPOSITORY):
        """With `stored`, it holds those files as if they had been written here. `source` is the segtui that it runs."""
        self.source = source
        self.path = path = path.resolve()
        self.runs = path / "runs"
        if stored:
            shutil.copytree(stored, path, dirs_exist_ok=True)
            relocate(self.runs, STORED_AT, str(path))
            for marker in self.runs.rglob(".empty"):  # git keeps no empty folder, such as a queued attempt's
                marker.unlink()
        for name, script in PROGRAMS.items():
            self.write(f".bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
        # What pip leaves of a package that registers a workload.
        self.write(".site/plugin-1.0.dist-info/METADATA", "Name: plugin\nVersion: 1.0\n")
        points = "[segtui.workloads]\nplugin = tests.release.plugin:WORKLOAD\n"
        self.write(".site/plugin-1.0.dist-info/entry_points.txt", points)
        self.write("plugin.toml", 'workload = "plugin"\n')

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def call(self, *command, **variables):
        outside = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "SEGTUI_"))}
        own = {
            "SEGTUI_HOME": str(self.path),
            "XDG_CONFIG_HOME": str(self.path / ".config"),
            "HF_HUB_CACHE": str(self.path / ".hub"),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "PATH": f"{self.path / '.bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{self.source}{os.pathsep}{self.path / '.site'}",
        }
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.path,
            env=outside | own | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    def segtui(self, *arguments):
        return self.call(sys.executable, "-m", "segtui", *arguments)

    def launch(self, preset, *flags, **options):
        settings = [f"--set={name}={value}" for name, value in options.items()]
        return self.segtui("--preset", preset, "--device", "cpu", "--json", *flags, *settings)

    def run_named(self, name):
        """The folder of the run or sweep that was given this `--name`."""
        specs = {path.parent: json.loads(path.read_text()) for path in self.runs.glob("*/spec.json")}
        (folder,) = (folder for folder, spec in specs.items() if spec["name"] == name and not spec["parent"])
        return folder

    def as_stored(self, text):
        return text.replace(str(self.path), STORED_AT)
