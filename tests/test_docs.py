"""The manual's examples run, and its tables and links match the code."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import numpy as np
import pytest
from PIL import Image

from scripts.option_tables import TABLE, refreshed
from segtui.cli.main import cli
from segtui.config.overrides import apply_flags
from segtui.config.presets import load_preset
from segtui.config.registry import get_workload, workload_names
from segtui.config.resolve import resolve
from segtui.config.script_sweep import braced_keys
from segtui.data import RingLoader
from segtui.data.cells import write_cells
from segtui.errors import InputError
from tests.tiny import save_tiny_sam2

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    lines = page.read_text().replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"\s*segtui (--|\w+ -|\w+$)", line)]


def assert_valid_but_for_the_readers_own_files(preset):
    workload, options, sweep = get_workload(preset.workload), preset.table("options"), preset.table("sweep")
    assert {*options, *sweep} <= {*workload.options.model_fields, "device", *braced_keys(workload, options, sweep)}
    try:
        resolve(preset, preflight=False, slurm=bool(preset.table("slurm")))
    except InputError as error:
        assert all("does not exist" in line for line in str(error).splitlines()), error


@each_page
def test_option_tables_are_current(page):
    assert page.read_text() == refreshed(page.read_text()), "run python -m scripts.option_tables"


def test_every_workload_has_a_table():
    assert set(workload_names()) <= {match[2] for page in PAGES for match in TABLE.finditer(page.read_text())}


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
        assert command.make_parser(click.Context(command, **command.context_settings)).parse_args(words[1:])
        return
    flags = cli.make_context("segtui", list(words)).params
    if not flags["preset"].endswith(".toml"):
        assert_valid_but_for_the_readers_own_files(apply_flags(load_preset(flags["preset"]), flags))


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "toml")], ids=lambda text: text[:30])
def test_a_documented_preset_is_valid(text, tmp_path):
    (tmp_path / "example.toml").write_text(text)
    assert_valid_but_for_the_readers_own_files(load_preset(str(tmp_path / "example.toml")))


def test_the_documented_script_runs_under_the_documented_preset(segtui, tmp_path):
    page = ROOT / "docs/your-own-script.md"
    (tmp_path / "train.py").write_text(blocks(page, "python")[0])
    (tmp_path / "mine.toml").write_text(blocks(page, "toml")[0])
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = segtui("--preset", "mine.toml", "--json", cwd=tmp_path, env=path).json
    assert (result["status"], result["metrics"]["loss"]["count"], result["progress"]["done"]) == ("ok", 100, 100)


def test_the_documented_ring_loader_loop_sees_every_sample(tmp_path):
    (tmp_path / "loop.py").write_text(blocks(ROOT / "docs/ring-loader.md", "python")[0])
    printed = subprocess.run([sys.executable, tmp_path / "loop.py"], capture_output=True, text=True, check=True).stdout
    labels = [int(label) for line in re.findall(r"\) \[(.*)\]", printed) for label in line.split(",")]
    assert sorted(labels) == list(range(64))


def test_the_documented_dataset_reads_into_its_slot(tmp_path):
    names = {}
    exec(blocks(ROOT / "docs/ring-loader.md", "python")[1], names)
    paths = [tmp_path / f"{index}.raw" for index in range(4)]
    for index, path in enumerate(paths):
        np.full((1024, 1024), index + 7, np.uint16).tofile(path)
    with RingLoader(names["RawScans"](paths), batch_size=2, num_workers=1, multiprocessing_context="fork") as loader:
        batches = [(batch["index"].tolist(), batch["scan"][:, -1, -1].tolist()) for batch in loader]
    assert batches == [([0, 1], [7, 8]), ([2, 3], [9, 10])]


def test_the_documented_step_is_probed(run_workload, tmp_path):
    (tmp_path / "my_step.py").write_text(blocks(ROOT / "docs/workloads/step-probe.md", "python")[0])
    state = run_workload("step-probe", target=f"{tmp_path}/my_step.py:make_step", dataset_size=12000, epochs=30)
    assert (state.status, state.results["total_steps"]) == ("ok", 90_000)


def test_the_documented_use_of_a_checkpoint_gives_a_mask_of_the_image(run_workload, tmp_path):
    write_cells(tmp_path / "cells", 2, size=96, cells=1)
    state = run_workload("finetune", model=str(save_tiny_sam2(tmp_path / "tiny")), data=tmp_path / "cells", epochs=1)
    names = {"checkpoint": state.results["checkpoint"], "image": Image.new("RGB", (90, 60))}
    names |= {"x0": 10, "y0": 10, "x1": 50, "y1": 40}
    exec(blocks(ROOT / "docs/workloads/finetune.md", "python")[0], names)
    assert names["mask"].numpy().shape == (60, 90) and names["mask"].numpy().dtype == bool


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
