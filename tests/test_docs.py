"""The manual's examples run, and its tables and links match the code."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import fields
from pathlib import Path

import click
import numpy as np
import pytest
from PIL import Image

import segtui as package
from scripts.reference import REFERENCE, build
from segtui.cli.main import cli
from segtui.config.overrides import apply_flags
from segtui.config.presets import load_preset
from segtui.config.registry import get_workload, workload_names
from segtui.config.resolve import resolve
from segtui.config.script_sweep import braced_keys
from segtui.data.cells import write_cells
from segtui.errors import InputError
from tests.manual import assert_results_are_as_described, described_results, first_column, section
from tests.tiny import save_tiny_sam2

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    found = [shlex.split(line, comments=True) for line in lines if line.startswith("segtui ")]
    return [words[1 : words.index("|") if "|" in words else None] for words in found if words[1:]]


def assert_valid_but_for_the_readers_own_files(preset):
    workload, options, sweep = get_workload(preset.workload), preset.table("options"), preset.table("sweep")
    assert {*options, *sweep} <= {*workload.options.model_fields, "device", *braced_keys(workload, options, sweep)}
    try:
        resolve(preset, preflight=False, slurm=bool(preset.table("slurm")))
    except InputError as error:
        assert all("does not exist" in line for line in str(error).splitlines()), error


def test_the_reference_is_current():
    assert {path: path.read_text() for path in REFERENCE.iterdir()} == build(), "run python -m scripts.reference"


@pytest.mark.parametrize("name", workload_names())
def test_the_reference_has_each_workload_with_its_options_and_results(name):
    workload, text = get_workload(name), section("workloads.md", name)
    text += "".join(section("workloads.md", f"{group} options") for group in re.findall(r"#(\w+)-options", text))
    assert set(workload.options.model_fields) <= first_column(text, "option").keys()
    named = {
        path.partition(".")[0]
        for paths in filter(None, (*workload.headline, workload.speed, workload.quality))
        for path in paths.split("|")
    }
    assert named <= described_results(name).keys()


def test_the_reference_has_each_public_python_name():
    text = (REFERENCE / "python.md").read_text()
    assert set(re.findall(r"`segtui\.(\w+)[`(]", text)) == set(package.__all__) - {"__version__"}
    assert first_column(text, "field of `segtui.Workload`").keys() == {each.name for each in fields(package.Workload)}


@pytest.mark.parametrize("path", [*PAGES, *ROOT.glob("examples/*/*.py")], ids=lambda path: str(path.relative_to(ROOT)))
def test_examples_use_only_the_top_level_names(path):
    for program in blocks(path, "python") if path.suffix == ".md" else [path.read_text()]:
        assert not re.search(r"(from|import) segtui\.", program)
        assert set(re.findall(r"\bsegtui\.(\w+)", program)) <= set(package.__all__)


def test_the_reference_has_the_fields_of_a_stored_checkpoint():
    stored = json.loads((ROOT / "tests/formats/checkpoint-1/segtui.json").read_text())
    assert set(stored) <= {name.partition(".")[0] for name in first_column(section("files.md", "Checkpoints"), "field")}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("words", [words for page in PAGES for words in commands(page)], ids=" ".join)
def test_a_documented_command_is_understood(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not words[0].startswith("-"):
        command = cli.get_command(click.Context(cli), words[0])
        given, left, _ = command.make_parser(click.Context(command, **command.context_settings)).parse_args(words[1:])
        assert not left
        if given.get("sets"):
            preset = {"run": "command"}.get(words[0], words[0])
            keys = {setting.partition("=")[0] for setting in given["sets"] if not setting.startswith("slurm.")}
            assert keys <= set(get_workload(preset).options.model_fields)
        return
    flags = cli.make_context("segtui", list(words)).params
    if not flags["preset"].endswith(".toml"):
        assert_valid_but_for_the_readers_own_files(apply_flags(load_preset(flags["preset"]), flags))


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "toml")], ids=lambda text: text[:30])
def test_a_documented_preset_is_valid(text, tmp_path):
    (tmp_path / "example.toml").write_text(text)
    assert_valid_but_for_the_readers_own_files(load_preset(str(tmp_path / "example.toml")))


def test_the_documented_script_runs_under_the_documented_preset(segtui, tmp_path):
    (tmp_path / "train.py").write_text(blocks(ROOT / "docs/python.md", "python")[0])
    (tmp_path / "mine.toml").write_text(blocks(ROOT / "docs/your-own-script.md", "toml")[0])
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = segtui("--preset", "mine.toml", "--json", cwd=tmp_path, env=path).json
    assert (result["status"], result["metrics"]["loss"]["count"], result["progress"]["done"]) == ("ok", 100, 100)
    assert_results_are_as_described("command", result["results"])


def test_the_documented_ring_loader_loop_sees_every_sample(tmp_path):
    (tmp_path / "loop.py").write_text(blocks(ROOT / "docs/loading.md", "python")[0])
    printed = subprocess.run([sys.executable, tmp_path / "loop.py"], capture_output=True, text=True, check=True).stdout
    labels = [int(label) for line in re.findall(r"\) \[(.*)\]", printed) for label in line.split(",")]
    assert sorted(labels) == list(range(64))


def test_the_documented_dataset_reads_into_its_slot(tmp_path):
    names = {}
    exec(blocks(ROOT / "docs/loading.md", "python")[1], names)
    paths = [tmp_path / f"{index}.raw" for index in range(4)]
    for index, path in enumerate(paths):
        np.full((1024, 1024), index + 7, np.uint16).tofile(path)
    scans = names["RawScans"](paths)
    with package.RingLoader(scans, batch_size=2, num_workers=1, multiprocessing_context="fork") as loader:
        batches = [(batch["index"].tolist(), batch["scan"][:, -1, -1].tolist()) for batch in loader]
    assert batches == [([0, 1], [7, 8]), ([2, 3], [9, 10])]


def test_the_documented_step_is_probed(run_workload, tmp_path):
    (tmp_path / "my_step.py").write_text(blocks(ROOT / "docs/probe.md", "python")[0])
    state = run_workload("step-probe", target=f"{tmp_path}/my_step.py:make_step", dataset_size=12000, epochs=30)
    assert (state.status, state.results["total_steps"]) == ("ok", 90_000)
    assert_results_are_as_described("step-probe", state.results)


def test_the_documented_use_of_a_checkpoint_gives_a_mask_of_the_image(run_workload, tmp_path):
    write_cells(tmp_path / "cells", 2, size=96, cells=1)
    state = run_workload("finetune", model=str(save_tiny_sam2(tmp_path / "tiny")), data=tmp_path / "cells", epochs=1)
    names = {"checkpoint": state.results["checkpoint"], "image": Image.new("RGB", (90, 60))}
    names |= {"x0": 10, "y0": 10, "x1": 50, "y1": 40}
    exec(blocks(ROOT / "docs/sam2.md", "python")[0], names)
    assert names["mask"].numpy().shape == (60, 90) and names["mask"].numpy().dtype == bool
    assert_results_are_as_described("finetune", state.results)


def test_the_documented_prediction_gives_a_class_for_each_pixel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests/formats/checkpoint-1", "path/to/checkpoint")
    photo = Image.open(min((ROOT / "tests/formats/predict-1/photos").rglob("*.*"))).convert("RGB")
    photo.save("photo.jpg")
    names = {}
    exec(blocks(ROOT / "docs/python.md", "python")[1], names)
    assert names["labels"].shape == photo.size[::-1]
    assert set(np.unique(names["labels"])) <= {each.id for each in names["model"].classes}
    exec(blocks(ROOT / "docs/python.md", "python")[2], names)
    assert np.array_equal(names["objects"].ids > 0, names["labels"] > 0)


@pytest.mark.parametrize("workload", ["track", "frame-latency"])
def test_a_tracker_gives_the_results_that_the_reference_describes(run_workload, workload):
    circles = {"width": 96, "height": 64, "radius": 8, "speed": 3, "num_objects": 1, "frames": 3, "warmup_frames": 1}
    state = run_workload(workload, weights="random", image_size=64, **circles)
    assert_results_are_as_described(workload, state.results)


def test_segment_gives_the_results_that_the_reference_describes(run_workload, tmp_path):
    Image.new("RGB", (90, 60)).save(photo := tmp_path / "photo.png")
    state = run_workload("segment", model=str(save_tiny_sam2(tmp_path / "tiny")), data=photo, points_per_side=2)
    assert_results_are_as_described("segment", state.results)


def test_the_loader_probe_gives_the_results_that_the_reference_describes(segtui):
    result = segtui("--preset", "loader-probe", "--set", "workers=1", "--set", "max_batches=4", "--json").json
    assert_results_are_as_described("loader-probe", result["results"])


def test_the_probe_gives_the_results_that_the_reference_describes(segtui, tmp_path):
    loop = "step = make_step('cpu', 1)\nfor _ in range(1000):\n    step()\n"
    (tmp_path / "train.py").write_text(blocks(ROOT / "docs/probe.md", "python")[0] + loop)
    result = segtui("probe", "--yes", "--json", "--", sys.executable, "train.py", cwd=tmp_path).json
    assert_results_are_as_described("probe", result["results"])


def test_the_example_workload_runs_from_outside_the_tree(segtui, tmp_path):
    example = ROOT / "examples/workload"
    # What pip would install, without the minute that it takes to build.
    points = tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"]["segtui.workloads"]
    installed = tmp_path / "site/mask_audit-1.0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: mask-audit\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(f"[segtui.workloads]\nmask-audit = {points['mask-audit']}\n")
    (tmp_path / "masks").mkdir()
    for index in range(3):
        Image.fromarray(np.arange(3, dtype=np.uint8).repeat(20).reshape(6, 10)).save(tmp_path / f"masks/{index}.png")
    settings = {"cwd": tmp_path, "env": {"PYTHONPATH": f"{installed.parent}{os.pathsep}{example}"}}
    arguments = ["--preset", example / "audit.toml", "--set", "masks=masks", "--json"]

    done = segtui(*arguments, "--procs", 2, **settings)
    assert (done.code, done.json["results"]) == (0, {"objects": 6, "specks": 0})
    done = segtui(*arguments, "--set", "least_pixels=21", **settings)
    assert (done.code, done.json["cause"]["kind"]) == (1, "check")
