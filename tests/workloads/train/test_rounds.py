import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from segtui.data.classes import Class
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, SmpNetwork, VolumeNetwork
from segtui.models.semantic.objective import ClassObjective
from segtui.models.semantic.objects.objective import ObjectObjective
from segtui.models.semantic.outputs import network_for
from segtui.models.semantic.pretrained import BaseModel
from segtui.worker.job import Job
from tests.data.made import PHOTO, labelme, write
from tests.release.project import STORED_MODELS
from tests.tiny_semantic import save_tiny_segformer, tiny_dino
from tests.tiny_volumes import save_stack
from tests.workloads.train.conftest import draw_shapes, weights
from tests.workloads.train.test_objects import draw_pairs

NAMES = "background=0,box=3,line=7"


@pytest.fixture
def shapes(tmp_path):
    def written(folder, numbers, name="{}".format, classes=None, values=(0, 3, 7)):
        table = np.zeros(8, np.uint8)
        table[[0, 3, 7]] = values
        for number in numbers:
            photo, labels = draw_shapes(number)
            write(tmp_path / folder, {f"images/{name(number)}.png": photo, f"masks/{name(number)}.png": table[labels]})
        return write(tmp_path / folder, {"classes.txt": classes} if classes else {})

    return written


@pytest.fixture
def train(train):
    return lambda **options: train(**{"epochs": 1, "overlays": 0, **options})


def stored(state):
    return json.loads((Path(state.results["checkpoint"]) / "segtui.json").read_text())


def warned(state, words):
    return any(words in warning for warning in state.warnings)


def test_a_further_dataset_changes_nothing_of_what_is_held_out(train, shapes):
    first = shapes("a", range(10), lambda number: f"patient{number // 2}_{number}")
    alone = train(data=first)
    later = shapes("b", range(10, 16), lambda number: f"patient{number - 10}_more")
    both = train(data=first, more_data=[str(later)])
    assert stored(both)["held_out"] == stored(alone)["held_out"] and len(stored(both)["held_out"]) == 2
    assert both.results["train_images"] == 8 + 5 and warned(both, "share a patient")


def test_a_round_learns_from_all_the_data_before_it_and_takes_new_classes(train, shapes, run_workload, tmp_path):
    first = shapes("a", range(10))
    one = train(data=first, classes=NAMES, flips="none", epochs=2)
    second = shapes("b", range(10, 13), classes="background\nrod\nbox", values=(0, 2, 1))
    two = train(data=second, model="last")
    three = train(data=shapes("c", [13]), model=two.folder.id, seed=5)
    assert [state.results["train_images"] for state in (one, two, three)] == [8, 11, 12]
    last = stored(three)
    assert {each["id"]: each["name"] for each in last["classes"]} == {0: "background", 1: "rod", 3: "box", 7: "line"}
    assert last["held_out"] == stored(one)["held_out"] and len(last["trained_on"]) == 12
    assert (last["training"]["round"], three.results["chosen"]["flips"]) == (3, "none")
    assert str(tmp_path) not in json.dumps(last) and not warned(three, "forget")
    scored = run_workload("evaluate", model="last", data=first).results
    assert "line" in scored["as_trained"] and scored["images_trained_on"] == 8


def test_a_dataset_that_has_grown_is_not_doubled_and_keeps_its_options_and_held_out_images(train, shapes):
    one = train(data=shapes("a", range(5)), classes=NAMES)
    two = train(data=shapes("a", range(12)), model="last")
    assert (two.results["train_images"], stored(two)["held_out"]) == (11, stored(one)["held_out"])
    assert stored(two)["labels"] == stored(one)["labels"] and len(two.results["datasets"]) == 1


def test_no_round_is_scored_on_what_an_earlier_one_learnt(train, shapes):
    one = train(data=shapes("a", [0, 1]), val_fraction=0)
    few = train(data=shapes("a", range(3)), model=one.folder.id)
    assert (few.status, few.results["miou"]) == ("ok", None) and warned(few, "Too few images")
    more = stored(train(data=shapes("a", range(8)), model=one.folder.id))
    assert len(more["held_out"]) == 1 and set(more["held_out"]).isdisjoint(stored(one)["trained_on"])
    given = train(data=shapes("b", [20]), val_data=str(shapes("v", [0, 21])), model=one.folder.id)
    assert given.results["val_images"] == 1 and warned(given, "an earlier round trained on them")


def test_it_warns_when_the_earlier_data_is_out_of_reach_unless_told_to_do_without(train, shapes, tmp_path):
    one, later = train(data=shapes("a", range(5))), shapes("b", range(5, 10))
    moved = shutil.copytree(one.results["checkpoint"], tmp_path / "moved")
    assert warned(train(data=later, model=str(moved)), "may forget")
    alone = train(data=later, model=one.folder.id, earlier_data=False)
    assert alone.results["train_images"] == 4 and not warned(alone, "may forget")
    shutil.rmtree(tmp_path / "a")
    assert warned(train(data=later, model=one.folder.id), "may forget")


def test_a_run_from_before_rounds_is_gone_on_from_by_its_spec(train, shapes):
    one = train(data=shapes("a", range(10)), seed=3)
    (one.folder.artifacts / "datasets.json").unlink()
    old = stored(one)
    held_out = old.pop("held_out")
    Path(one.results["checkpoint"], "segtui.json").write_text(json.dumps(old | {"format": 1}))
    two = train(data=shapes("b", [10]), model="last")
    assert (two.results["train_images"], stored(two)["held_out"]) == (9, held_out)


@pytest.mark.parametrize(("model", "data"), [("enlarged", "plain"), ("side", "mixed"), ("bands", "bands")])
def test_a_checkpoint_of_format_1_is_gone_on_from(train, model, data):
    then = json.loads((STORED_MODELS / "models" / model / "segtui.json").read_text())
    state = train(data=STORED_MODELS / data, model=str(STORED_MODELS / "models" / model), scale=None, crop=None)
    assert state.status == "ok" and state.results["val_images"], state.cause
    now = stored(state)
    assert now["classes"][1]["name"] == "box" and set(then["trained_on"]) <= set(now["trained_on"])
    assert all(now["preprocessing"][key] == then["preprocessing"][key] for key in ("scale", "side", "tile"))


def test_a_stopped_round_resumes_exactly(train, shapes, interrupt):
    options = {"model": train(data=shapes("a", range(5))).folder.id, "data": shapes("b", [5], values=(0, 3, 9))}
    unbroken = train(**options)
    interrupt(3, Job.request_stop)
    stopped = train(**options)
    assert stopped.status == "stopped" and weights(train(resume=stopped)) == weights(unbroken)


def test_what_contradicts_the_model_is_refused_with_the_cause(train, shapes, tmp_path):
    data = shapes("a", range(3))
    model = train(data=data).folder.id
    for name, value in {"scale": 0.5, "weights": "random", "bands": "1", "intensity": "each", "crop": 4096}.items():
        assert train(data=data, model=model, **{name: value}).cause.message.startswith(f"{name} is set, but the model")
    photo, labels = draw_shapes(9)
    for said, image in {"more than 8 bits": photo.astype(np.uint16), "bands": np.dstack([photo, photo])}.items():
        other = write(tmp_path / said, {"images/x.tif": image, "masks/x.png": labels})
        assert said in train(data=other, model=model, earlier_data=False).cause.message.replace(str(other), "")
    for part, pixels in (("images", photo[..., 0]), ("masks", labels)):
        (tmp_path / "stack" / part).mkdir(parents=True)
        save_stack(tmp_path / "stack" / part / "x.tif", np.stack([pixels] * 5), microns=(1, 1, 1))
    assert "learnt from flat images" in train(data=tmp_path / "stack", model=model).cause.message


def test_labels_of_objects_beside_labels_of_classes_need_the_task(train, shapes, tmp_path):
    drawn = write(tmp_path / "b", {"a.png": PHOTO, "a.json": labelme("box", "box")})
    options = {"data": shapes("a", range(3)), "more_data": [str(drawn)], "classes": NAMES}
    assert "task=classes" in train(**options).cause.advice
    assert train(**options, task="classes").results["task"] == "classes"


@pytest.mark.parametrize("shape", [(64, 80), (16, 32, 52)])
def test_a_model_of_classes_goes_on_to_objects_and_back(train, tmp_path, shape):
    for seed in range(3):
        for part, pixels in zip(("images", "masks"), draw_pairs(seed, shape), strict=True):
            (folder := tmp_path / "pairs" / part).mkdir(parents=True, exist_ok=True)
            if len(shape) == 2:
                Image.fromarray(pixels).save(folder / f"{seed}.png")
            else:
                save_stack(folder / f"{seed}.tif", pixels, microns=(1, 1, 1))
    options = {"data": tmp_path / "pairs", "crop": None, "batch_size": 2}
    start = {"model": "unet3d"} if len(shape) == 3 else {}
    states = [train(**options, **start, mask_values="objects", task="classes")]
    states += [train(**options, model="last", task=task) for task in ("objects", "classes")]
    assert [state.results["task"] for state in states] == ["classes", "objects", "classes"]
    for key in ("preprocessing", "architecture", "held_out"):
        assert stored(states[2])[key] == stored(states[0])[key]


@pytest.mark.parametrize("kind", ["head", "smp", "transformers", "volume"])
@torch.no_grad()
def test_a_network_keeps_the_outputs_that_it_had_when_it_gains_others(kind, tmp_path):
    def classes(*ids):
        return tuple(Class(number, f"class {number}", (number, 0, 0)) for number in ids)

    network = {
        "head": lambda: HeadNetwork(tiny_dino(), 3, 8, 16, (4, 8, 8)),
        "smp": lambda: SmpNetwork("fpn", "mobilenetv3_small_050", 3, 8),
        "transformers": lambda: BaseModel.find(str(save_tiny_segformer(tmp_path)), True).load(3, "abcdefgh", 1, ()),
        "volume": lambda: VolumeNetwork(3, 8, (4, 8), [(2, 2, 2)] * 2),
    }[kind]().eval()
    model = SemanticModel(Preprocessing(), network, ObjectObjective(classes(0, 5), (5,)))
    pixels = torch.rand(1, 3, *((8, 8, 8) if kind == "volume" else (32, 32)))
    before = network(pixels)
    wider = network_for(model, ObjectObjective(classes(0, 2, 5), (2, 5))).eval()(pixels)
    assert torch.allclose(wider[:, [0, *range(2, 9)]], before, atol=1e-5)
    as_many = network_for(model, ClassObjective(classes(*range(8)))).eval()(pixels)
    assert torch.allclose(as_many[:, [0, 5]], before[:, :2], atol=1e-5)
