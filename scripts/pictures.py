"""Draws the manual's pictures (docs/images/) from real runs, which it makes in a temporary folder.

    python scripts/pictures.py [--sweep RUN_FOLDER] [--only-script | --only-scans | --only-objects | --only-label]

It takes a few minutes, and less when it is given a finished sweep to use.
"""

from __future__ import annotations

import argparse
import asyncio
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from PIL import Image

from segtui.data.cultures import write_cultures
from segtui.data.field import write_field
from segtui.data.phantoms import write_phantoms
from segtui.labelling.stroke import Stroke
from segtui.record.storage.folder import RunFolder, runs_folder
from segtui.report.picture import render_png
from segtui.tui.app import Dashboard
from segtui.tui.label.tools import DRAW
from segtui.tui.screens.label.opening import PRESET, prepare
from segtui.tui.screens.label.screen import LabelScreen
from segtui.tui.screens.tabbed import screen_picture
from segtui.tui.screenshot import Picture, capture
from segtui.tui.terminal.capabilities import Capabilities

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
WIDTH = 1660
SWEEP = ["--preset", "lowlight-probe", "--set", "iterations=16", "--set", "image_size=64", "--sweep", "batch_size=1,4"]
STROKES = [  # a class, and rows and columns of the first new photo
    (0, ((230, 100), (180, 130), (135, 205), (118, 300), (80, 330))),
    (1, ((48, 228), (55, 255), (35, 284))),
    (2, ((97, 156), (78, 178), (55, 179))),
]

# A real and common mistake: keeping each step's loss keeps its tensors too.
LEAKY_TRAINING = """
import torch
from tqdm import trange

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 5, padding=2), torch.nn.ReLU(), torch.nn.Conv2d(16, 1, 1))
optimiser, outputs = torch.optim.Adam(model.parameters(), 2e-3), []
for step in (bar := trange(5000)):
    images = torch.nn.functional.interpolate(torch.randn(8, 3, 5, 5), 128, mode="bicubic")
    masks = (torch.nn.functional.avg_pool2d(images[:, :1], 5, 1, 2) > 0).float()
    outputs.append(model(images))
    loss = torch.nn.functional.binary_cross_entropy_with_logits(outputs[-1], masks)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    bar.set_postfix(loss=loss.item())
"""

FIELD_TRAINING = """
import pathlib, numpy, torch, PIL.Image, tqdm

def load(split):
    images = sorted(pathlib.Path("field/labelled", split, "images").iterdir())
    masks = sorted(pathlib.Path("field/labelled", split, "masks").iterdir())
    x, y = (torch.tensor(numpy.stack([PIL.Image.open(path) for path in paths])) for paths in (images, masks))
    return x[:, ::2, ::2].permute(0, 3, 1, 2) / 64 - 2, y[:, ::2, ::2].long()

torch.manual_seed(0)
nn, (x, y) = torch.nn, load("val")
blocks = [[nn.Conv2d(16 if d > 1 else 3, 16, 3, 1, d, d), nn.BatchNorm2d(16), nn.ReLU()] for d in (1, 2, 4, 8)]
model = nn.Sequential(*sum(blocks, []), nn.Conv2d(16, 3, 1))
optimiser = torch.optim.Adam(model.parameters(), 5e-3)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*load("train")), 2, shuffle=True)
for epoch in range(1, 21):
    for images, masks in tqdm.tqdm(loader, f"Epoch {epoch}/20"):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model.train()(images), masks).backward()
        optimiser.step()
    with torch.no_grad():
        found = model.eval()(x).argmax(1)
    scores = [((found == c) & (y == c)).sum() / ((found == c) | (y == c)).sum() for c in range(3)]
    print("val_iou", [round(float(score), 3) for score in scores])
"""


def run(arguments: Sequence[str], status: str, given: Path | None = None) -> RunFolder:
    if given:
        return RunFolder(shutil.copytree(given, runs_folder() / given.name))
    place = 0 if arguments[0].startswith("-") else 1
    command = [sys.executable, "-m", "segtui", *arguments[:place], "--json", *arguments[place:]]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    if result["status"] != status:
        sys.exit(f"segtui {' '.join(arguments)} ended as {result['status']}: {result['cause']}")
    return RunFolder(Path(result["dir"]))


def draw(name: str, title: str, folders: Sequence[RunFolder], size: tuple[int, int], keys: Sequence[str] = ()) -> None:
    save(name, title, capture(folders, size, keys))


def save(name: str, title: str, screen: Picture) -> None:
    rows, insets = screen
    text = "\n".join("".join(segment.text for segment in row) for row in rows)
    if private := re.search(rf"\s/(?!dev/)\w+/\S*|\b{re.escape(os.uname().nodename)}\b", text):
        sys.exit(f"{name}.png would show {private[0].strip()}, which belongs to this machine.")
    picture = Image.open(io.BytesIO(render_png(rows, title, insets))).convert("RGBA")
    picture = picture.resize((WIDTH, picture.height * WIDTH // picture.width), Image.Resampling.LANCZOS)
    if name not in ("scans", "objects", "label", "script"):  # the octree leaves too few shades for a scan or a stain
        picture = picture.quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    picture.save(IMAGES / f"{name}.png", optimize=True)


def draw_runs(given_sweep: Path | None) -> None:
    Path("train.py").write_text(LEAKY_TRAINING)
    leak = run(["run", "--max-ram", "1GB", "--", "python", "train.py"], "failed")
    sweep = run(SWEEP, "ok", given_sweep)
    write_field(Path("field"))
    trained = run(["train", "field/labelled", "--set", "train_time=90s"], "ok")
    scored = run(["evaluate", "last", "field/labelled"], "ok")
    draw("dashboard", "segtui train field/labelled --tui", [trained], (120, 36))
    draw("review", "segtui review", [scored], (120, 36), ["2"])
    draw("death", "segtui run --max-ram 1GB --tui -- python train.py", [leak], (120, 32))
    draw("sweep", f"segtui attach {sweep.id}", [sweep], (120, 36))
    draw("launcher", "segtui", [], (120, 28), ["tab"])


def draw_script() -> None:
    if not Path("field").exists():
        write_field(Path("field"))
    Path("train.py").write_text(FIELD_TRAINING)
    trained = run(["run", "--", "python", "train.py"], "ok")
    draw("script", "segtui run --tui -- python train.py", [trained], (160, 40))


def draw_scans() -> None:
    write_phantoms(Path("body"))
    trained = run(["train", "body/labelled", "--set", "train_time=60s"], "ok")
    draw("scans", "segtui review", [trained], (140, 26), ["2", "t"])


def draw_objects() -> None:
    write_cultures(Path("cells"))
    trained = run(["train", "cells/labelled", "--set", "train_time=60s"], "ok")
    draw("objects", "segtui review", [trained], (140, 30), ["2"])


def draw_label() -> None:
    if not Path("field").exists():
        write_field(Path("field"))
    save("label", "segtui label field/new -o labels", asyncio.run(_labelled()))


async def _labelled() -> Picture:
    given = {"options.data": "field/new", "options.output": "labels", "options.classes": "soil,crop,weed"}
    prepared = prepare(PRESET.override(given | {"options.sam2": None}))
    app = Dashboard([], Capabilities(), screen=lambda: LabelScreen(*prepared))
    async with app.run_test(size=(120, 36)) as pilot:
        page = cast(LabelScreen, app.screen).labels
        while not page.editor:
            await pilot.pause(0.1)
        for class_id, points in STROKES:
            page.action_choose_class(class_id)
            page.editor.use(DRAW, Stroke(points, 3.5), class_id, is_second=False)
        while page.editor.awaited is not None:
            await pilot.pause(0.1)
        return await screen_picture(app.screen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sweep", type=lambda text: Path(text).resolve(), metavar="RUN_FOLDER")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--only-script", dest="only", action="store_const", const=draw_script)
    only.add_argument("--only-scans", dest="only", action="store_const", const=draw_scans)
    only.add_argument("--only-objects", dest="only", action="store_const", const=draw_objects)
    only.add_argument("--only-label", dest="only", action="store_const", const=draw_label)
    given = parser.parse_args()
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])  # so `python` is this one
        os.environ |= {"SEGTUI_HOME": home, "XDG_CONFIG_HOME": home, "PATH": path}
        os.chdir(home)
        if not given.only:
            draw_runs(given.sweep)
        for draw_page in [given.only] if given.only else [draw_script, draw_scans, draw_objects, draw_label]:
            draw_page()


if __name__ == "__main__":
    main()
