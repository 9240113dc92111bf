"""What a run knows of an unedited script through its hooks: steps, losses, settings, masks and operators."""

import csv
import json
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from segtui.data.classes import default_colour
from segtui.launch import control
from segtui.record.state.result import build_result
from segtui.record.state.score import score_of
from segtui.report.export import write_export
from segtui.supervise.script_settings import without_secrets
from tests.runs import ended, start_command, start_python, state_when

LEARN = """
import sys, time, torch
def parts(model=None):
    model = model or torch.nn.Linear(4, 1)
    return model, torch.optim.SGD(model.parameters(), 0.01)
def learn(model, optimizer, seconds=0.02):
    loss = model(torch.randn(8, 4)).square().mean()
    time.sleep(seconds); optimizer.zero_grad(); loss.backward(); optimizer.step()
    return loss.item()
def say(text, **where):
    print(text, **where); time.sleep(0.3)  # on a busy machine, the log writer may take this long to date a line
"""


@pytest.fixture(scope="module")
def counted_in_images(tmp_path_factory):
    script = """
import argparse, segtui, tensorboardX, tqdm
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float); parser.add_argument("--hf-token", default="".join(["hunter2"] * 2))
parser.add_argument("--db", default="pg:/" "/me:" "sword" "fish99@host/x"); parser.set_defaults(then=print)
parser.parse_args()
model, optimizer = parts()
board, step = tensorboardX.SummaryWriter("board"), 0
for epoch in (1, 2):
    with tqdm.tqdm(total=160, desc=f"Epoch {epoch}/2", unit="img") as bar:
        for _ in range(20):
            loss = learn(model, optimizer, 0.06); step += 1
            bar.update(8); bar.set_postfix(loss=loss + 5)
            if step % 4 == 0:
                for _ in tqdm.trange(2, leave=False): pass
                say(f"val_dice [{1 - abs(step - 28) / 100}, 0.5]", file=sys.stderr)
                board.add_scalar("val/iou", 1 - abs(step - 12) / 100, epoch); segtui.log(val_f1=-abs(step - 8))
"""
    folder = tmp_path_factory.mktemp("counted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEGTUI_HOME", str(folder))
        return ended(start_python(LEARN + script, "--lr", "1e-3", options={"cwd": folder}))


def test_a_score_is_best_at_the_hooks_step_however_it_is_reported(counted_in_images):
    history = counted_in_images.attempts[0].training
    steps = {name: history.step_of(history.best[name]) for name in ("val_dice", "val_dice/0", "val/iou", "val_f1")}
    assert steps == {"val_dice": 28, "val_dice/0": 28, "val/iou": 12, "val_f1": 8}
    assert (score_of(counted_in_images)["best_step"], counted_in_images.progress.step) == (12, 40)


def test_the_hooks_give_the_loss_of_each_step_and_the_printed_one_is_kept_apart(counted_in_images, tmp_path):
    loss, printed = (counted_in_images.series(name).total for name in ("loss", "script_loss"))
    assert loss.count == 40 and loss.max < 5 <= printed.min
    write_export([counted_in_images.folder], tmp_path / "run.csv", False)
    rows = list(csv.DictReader((tmp_path / "run.csv").open()))
    assert [int(row["step"]) for row in rows if row["metric"] == "loss"] == list(range(1, 41))
    assert {int(row["step"]) % 4 for row in rows if row["metric"] == "val_dice"} == {0}


def test_settings_are_recorded_without_their_secrets(counted_in_images):
    assert counted_in_images.results["settings"] == {
        "lr": 0.001,
        "hf_token": "<secret>",
        "db": "pg://me:<secret>@host/x",
    }
    stored = [path for path in counted_in_images.folder.path.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"swordfish99" in path.read_bytes()]


def test_a_script_with_no_torch_gives_its_own_settings_and_what_it_passes_to_wandb(tmp_path):
    (tmp_path / "wandb.py").write_text(
        "class Run:\n    def log(self, data, step=None): pass\n"
        "def init():\n    global log; run = Run(); log = run.log; return run"
    )
    (tmp_path / "train.py").write_text(
        "import argparse, wandb\n"
        "parser = argparse.ArgumentParser(); parser.add_subparsers(dest='task').add_parser('fit').add_argument('n')\n"
        "parser.parse_args(); run = wandb.init()\n"
        "for n in (1, 2, 3): wandb.log({'train': {'loss': 1 / n}, 'note': '7', '_runtime': 3}, step=10 * n)\n"
        "run.log({'val_iou': [0.5, 0.25]})"
    )
    line = f"{sys.executable} train.py fit 3 && {sys.executable} -m json.tool --help"
    state = ended(start_command("sh", "-c", line, options={"cwd": tmp_path}))
    counts = {name: each["count"] for name, each in build_result(state)["metrics"].items() if each}
    assert counts == {"loss": 3, "val_iou": 1, "val_iou/0": 1, "val_iou/1": 1}
    assert state.results["settings"] == {"task": "fit", "n": "3"}


def test_trainings_of_one_command_have_a_curve_and_a_score_each(tmp_path):
    (tmp_path / "folds.py").write_text(
        LEARN
        + """
model, first = None, None
def fold(number):
    global model, first
    if number == 3: model.load_state_dict(first)
    model, optimizer = parts(model if number == 3 else None)
    first = {name: each.clone() for name, each in model.state_dict().items()}
    for step in range(1, 13):
        learn(model, optimizer)
        optimizer = parts(model)[1] if step == 6 else optimizer  # a second stage of the same training
        if step % 4 == 0: say(f"val_iou={1 / number - abs(step - 8) / 100:.2f}")
for number in sys.argv[1:]: fold(int(number))
temperature = torch.nn.Parameter(torch.ones(1))
temperature.sum().backward(); torch.optim.SGD([temperature], 1).step()
"""
    )
    line = f"{sys.executable} folds.py 1 2 3 && {sys.executable} folds.py 4"
    result = build_result(ended(start_command("sh", "-c", line, options={"cwd": tmp_path})))
    found = [(each["last"], each["best"], each["best_step"]) for each in result["trainings"]]
    assert (
        found == [(0.96, 1, 8), (0.46, 0.5, 20), (0.29, 0.33, 32), (0.21, 0.25, 45)]
        and result["score"] == result["trainings"][-1]
    )
    names = [prefix + name for name in ("loss", "val_iou") for prefix in ("training 1/", "training 3/", "")]
    assert [result["metrics"][name]["count"] for name in names] == [12, 12, 12, 3, 3, 3]
    assert result["progress"]["step"] == result["results"]["profile"]["steps"] == 50


@pytest.mark.parametrize("optimizer", ["optimizer", "new()"])
def test_resetting_most_layers_begins_a_training_and_resetting_the_last_does_not(tmp_path, optimizer):
    script = f"""
import torch
model = torch.nn.Sequential(torch.nn.Conv2d(1, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.LazyLinear(8))
model.places = torch.nn.Parameter(torch.zeros(4, 8))
optimizer = (new := lambda: torch.optim.SGD(model.parameters(), 0.01))()
for reset in ([], [2], [0, 2]):
    for index in reset: model[index].reset_parameters()
    optimizer = {optimizer}
    for _ in range(6): (model(torch.rand(2, 1, 6, 6)) + model.places).square().mean().backward(); optimizer.step()
"""
    result = build_result(ended(start_command(sys.executable, "-c", script, options={"cwd": tmp_path})))
    assert [result["metrics"][name]["count"] for name in ("training 1/loss", "loss")] == [12, 6]


SEGMENTING = """
import os, time, torch
model = torch.nn.Sequential(torch.nn.Conv2d(1, 24, 5, padding=2), torch.nn.ReLU(), torch.nn.Conv2d(24, 2, 1))
with torch.no_grad(): model[2].bias[0] = 100
optimizer, truth = torch.optim.SGD(model.parameters(), 0), torch.zeros(2, 64, 64, dtype=torch.long)
truth[:, :32] = 1
while not os.path.exists("enough"):
    loss = torch.nn.functional.cross_entropy(model(torch.zeros(2, 1, 64, 64)), truth)
    loss.backward(); optimizer.step(); time.sleep(0.005)
"""


def test_masks_come_live_with_a_warning_of_one_class_and_operators_on_request(tmp_path):
    folder = start_python(SEGMENTING, options={"cwd": tmp_path})
    state = state_when(folder, lambda state: any("only class 0" in text for text in state.warnings))
    path, caption = state.previews[0]
    assert caption == "training: step 1, prediction | labels" and len(state.previews) >= 3
    picture = np.asarray(Image.open(path)).astype(int)
    assert picture[64, 128].max() == picture[192, -128].max() == 0
    assert np.abs(picture[64, -128] - np.array(default_colour(1)) / 2).max() < 4
    control.request_trace(folder)
    state_when(folder, lambda state: state.results["profile"]["operators"])
    (tmp_path / "enough").touch()
    state = ended(folder)
    profile = state.results["profile"]
    layers = {each["name"]: each for each in profile["layers"]}
    assert layers["0 (Conv2d)"]["backward_s"] > 0 < layers["0 (Conv2d)"]["forward_s"] and profile["traced_steps"] == 3
    assert any("conv" in each["name"] for each in profile["operators"]) and state.status == "ok"
    assert json.loads(Path(profile["trace"]).read_text())["traceEvents"]
    write_export([folder], tmp_path / "run.html", False)
    assert all(text in (tmp_path / "run.html").read_text() for text in (caption, "Costliest layers", "image/jpeg"))


@pytest.mark.parametrize("wanted", [True, False])
def test_masks_by_hand_and_from_tensorboard_are_kept_unless_they_are_turned_off(tmp_path, wanted):
    script = """
import numpy as np, segtui, tensorboardX
segtui.log_masks(np.zeros((8, 8, 3)), np.eye(8, dtype=int), name="validation")
segtui.log_masks(np.zeros((8, 8, 3)), np.eye(4, dtype=int))
with tensorboardX.SummaryWriter("board") as board:
    board.add_image("noise", np.random.rand(3, 300, 300), 7)
"""
    state = ended(start_python(script, options={"cwd": tmp_path, "tensorboard": tmp_path / "board", "masks": wanted}))
    assert sorted(caption.partition(":")[0] for _, caption in state.previews) == ["noise", "validation"] * wanted
    assert any("do not lie on one grid" in text for text in state.warnings) == wanted
    assert len(list(state.folder.path.rglob("*.jpg"))) == 2 * wanted and not list(state.folder.path.rglob("*.sample"))


PRODUCERS = """
import multiprocessing, os, queue
def read_case(number, trains):
    if trains and number == 60: open("stuck", "w").close(); time.sleep(999)
    time.sleep(float(sys.argv[1]) * trains)  # the read
def producer(out, trains, polls):
    for number in range(10**9):
        item = read_case(number, trains)
        while polls and out.full():
            time.sleep(0.01)
        out.put(item)
queues = [multiprocessing.Queue(2) for _ in range(3)]
for out, trains, polls in zip(queues, (1, 0, 0), (0, 0, 1)):
    multiprocessing.Process(target=producer, args=(out, trains, polls), daemon=True).start()
model, optimizer = parts()
for _ in range(int(sys.argv[2])):
    queues[0].get()
    learn(model, optimizer, 0.04)
"""


def test_idle_workers_are_not_blamed_for_a_wait(tmp_path):
    (tmp_path / "pools.py").write_text(LEARN + PRODUCERS)
    profile = ended(start_command(sys.executable, tmp_path / "pools.py", 0.12, 40)).results["profile"]
    assert [line["code"][-10:] for line in profile["hot_lines"] if line["in_worker"]] == ["# the read"]
    assert (profile["verdict"], profile["data_wait_source"]) == ("input-bound", "timed")
    assert "read_case" in profile["advice"][0]


def test_a_stall_leaves_the_profile_of_the_steps_before_it_alone(tmp_path, segtui):
    (tmp_path / "pools.py").write_text(LEARN + PRODUCERS)
    folder = start_command(sys.executable, "pools.py", 0, 999, options={"cwd": tmp_path})
    state_when(folder, lambda state: state.progress.step == 60)
    time.sleep(3)
    stacks = segtui("stack", "--json").json["processes"]
    assert [each["at"]["function"] for each in stacks if not each["waiting"]] == ["read_case"]
    profile = control.stop(folder).results["profile"]
    assert profile["steps"] == 60 and (profile["data_wait_share"] or 0) < 0.2


def test_advice_on_time_outside_the_steps_names_no_line_of_a_step(tmp_path):
    (tmp_path / "saves.py").write_text(
        LEARN
        + """
class Slow(torch.nn.Linear):
    def forward(self, x): time.sleep(0.05); return super().forward(x)
model, optimizer = parts(Slow(4, 1))
for batch in torch.utils.data.DataLoader(torch.rand(50, 4)):
    learn(model, optimizer, 0)
    time.sleep(0.04)  # saving
"""
    )
    profile = ended(start_command(sys.executable, tmp_path / "saves.py")).results["profile"]
    assert (profile["verdict"], profile["advice"][-1]) == ("outside-steps", "Look first at saves.py:18.")


@pytest.mark.parametrize("name", ["secrets.wandb", "api_keys.x", "db_password_prod", "tokens", "db.password"])
def test_a_secret_is_known_by_any_part_of_its_name(name):
    assert without_secrets(name, "a{b}cdef") == without_secrets(name, ["abcdef"])[0] == "<secret>"
    assert [without_secrets(other, 4096) for other in ("max_tokens", "token_size")] == [4096, 4096]
