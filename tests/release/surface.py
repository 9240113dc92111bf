"""What the tests ask of this checkout, which is also what `scripts/record_release.py` asked of the release."""

import contextlib
import io
import json
import pkgutil
import re
import subprocess
import sys
from unittest import mock

import pytest

CONSOLE_SCRIPT = "segtui.cli.main:main"  # an installed `segtui` script names it, and an editable one is not rewritten
WORKLOADS = ("command", "finetune", "frame-latency", "loader-probe", "segment", "step-probe", "track")
SEGMENT = {"model": "model", "points_per_side": 2, "conf": 0, "stability": 0, "iou": 0.9}
PREDICTIONS = {  # by the checkpoint that made them
    name: {"model": f"models/{name}", "data": f"new/{data}", "output": f"masks/{name}", "formats": formats}
    for name, data, formats in [
        ("enlarged", "photos", "png"),
        ("side", "photos", "png,coco,yolo,labelme,overlays"),
        ("bands", "bands", "png"),
    ]
}
CIRCLES = {"weights": "random", "image_size": 64, "width": 96, "height": 64, "radius": 8, "speed": 3, "frames": 3}

EVERY_KEY = """
format = 1
description = "Every key of every shared table"
extends = "segment"
device = "cpu"
repeats = 1
procs = 2

[options]
data = "photos"

[limits]
max_ram = "2GB"
max_gpu = "1GiB"
max_time = "1h30m"
grace = "5s"

[slurm]
partition = "gpu"
account = "lab"
qos = "high"
constraint = "a100"
time = "8h"
nodes = 2
tasks_per_node = 4
cpus_per_task = 3
gpus_per_node = 4
mem = "64GB"
requeues = 1
setup = ["module load cuda"]
extra = { comment = "hello" }
"""
NO_KEY = 'extends = "segment"\ndevice = "cpu"\n[options]\ndata = "photos"\n'


def printed(*arguments):
    """What the console script prints. It runs in this process, since there are dozens of these."""
    out = io.StringIO()
    argv = mock.patch.object(sys, "argv", ["segtui", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), pytest.raises(SystemExit) as ended:
        pkgutil.resolve_name(CONSOLE_SCRIPT)()
    assert ended.value.code == 0, arguments
    return out.getvalue()


def usage_of(command):
    """From `--help`: a command's arguments, and for each flag whether it takes a value."""
    # In a new process: click keeps a command's first help option, which lacks -h if a test called it without its group.
    text = subprocess.check_output([sys.executable, "-m", *command.split(), "--help"], text=True)
    arguments = text.partition("[OPTIONS]")[2].partition("\n\n")[0].split()
    rows = re.findall(r"^  (-[\w-]+(?:(?:,| /) -[\w-]+)*)( \S)?", text.partition("\nOptions:\n")[2], re.M)
    flags = {flag: bool(value) for names, value in rows for flag in re.findall(r"-[\w-]+", names)}
    return {"arguments": arguments, "flags": flags}


def preset_named(name):
    preset = json.loads(printed("presets", name, "--json"))
    return {key: preset[key] for key in ("workload", "device", "options", "sweep", "limits", "slurm")}


def options_of(workload, folder):
    (folder / "bare.toml").write_text(f'workload = "{workload}"\n')
    fields = json.loads(printed("presets", folder / "bare.toml", "--json"))["fields"]
    return {field["name"]: {key: field[key] for key in ("kind", "choices", "required", "default")} for field in fields}


def submitted(project, preset):
    """What the tables of a preset come to, in the run's spec and in its batch script."""
    result = project.launch(project.write("tables.toml", preset), "--slurm", "--detach").json
    assert result["status"] == "queued", result["cause"]
    folder = project.runs / result["id"]
    spec = json.loads((folder / "spec.json").read_text())
    script = project.as_stored((folder / "slurm/42_submission.sh").read_text())
    return {
        "spec": {key: spec[key] for key in ("device", "repeats", "fail_if_slower", "ranks", "limits", "slurm")},
        "sbatch": [line for line in re.findall(r"^#SBATCH (.*)", script, re.M) if "/runs/" not in line],
    }


def doctor(project):
    project.write(".hub/models--someone--model/snapshots/0/config.json", "{}")
    return project.segtui("doctor", "--json")


def plugin_sweep(project):
    return project.launch("plugin.toml", "--sweep=rate=10,20", "--repeats=1", "--fail-if-slower=5%")


def segment_one_again(project):
    for path in project.path.glob("masks/0.png.*"):
        path.unlink()
    return project.launch("segment", data="photos", output="masks", overlays=True, **SEGMENT)


def step_probe(project):
    options = {"target": "step.py:make_step", "iterations": 6, "budget": "1000h", "reference_hours": 1}
    return project.launch("step-probe", **options)


# Commands that print JSON, each in a copy of the stored project. Only their fields are the same every time.
FRESH = {
    "presets": lambda project: project.segtui("presets", "--json"),
    "preset": lambda project: project.segtui("presets", "compile-ab", "--json"),
    "doctor": doctor,
    "error": lambda project: project.launch("no-such-preset"),
    "command": lambda project: project.segtui("run", "--json", "--", "python", "train.py", 3),
    "sweep": plugin_sweep,
    "finetune": lambda project: project.segtui("resume", project.run_named("stopped"), "--json"),
    "segment": segment_one_again,
    "step-probe": step_probe,
    "loader-probe": lambda project: project.launch("loader-probe", dataset="step.py:make_dataset", workers=1),
    "track": lambda project: project.launch("sam2-track", **CIRCLES),
    "frame-latency": lambda project: project.launch("frame-latency", warmup_frames=1, **CIRCLES),
}


def _exported(project, *names):
    done = project.segtui("export", *map(project.run_named, names), "-o", "out.json", "--force")
    assert done.code == 0, done.err
    return (project.path / "out.json").read_text()


def _printed_about(command, *flags):
    return lambda project, *names: project.segtui(command, *map(project.run_named, names), *flags).out


# What is said about the stored runs, which is the same every time.
READINGS = {
    "show-sweep": (_printed_about("show", "--json"), "sweep"),
    "show-stopped": (_printed_about("show", "--json"), "stopped"),
    "list": (_printed_about("list", "--all", "--json"),),
    "compare": (_printed_about("compare", "--fail-if-slower=5%", "--json"), "sweep"),
    "export-run": (_exported, "stopped"),
    "export-sweep": (_exported, "sweep"),
    "export-several": (_exported, "quick", "slow"),
}


def reading(project, name):
    read, *runs = READINGS[name]
    return json.loads(project.as_stored(read(project, *runs)))
