import shutil

import numpy as np
import pytest

from segtui.cli import shortcuts
from segtui.data.classes import Class
from segtui.errors import InputError
from segtui.review.index import FOLDER
from tests.tiny_semantic import save_tiny_checkpoint, save_tiny_dino


def checkpoint(folder, names):
    return str(save_tiny_checkpoint(folder, [Class(n, name, (n, 0, 0)) for n, name in enumerate(names.split(","))]))


@pytest.fixture
def train(run_workload, tmp_path):
    def run(data):
        encoder = str(save_tiny_dino(tmp_path / "dino"))
        state = run_workload("train", data=data, model=encoder, epochs=1, classes="ground,square,bar", ignore="9")
        assert state.status == "ok", state.cause
        return state

    return run


def test_a_run_is_scored_as_its_training_scored_it(train, run_workload, data):
    trained = train(data)
    state = run_workload("evaluate", model="last", data=data)
    assert (state.results["miou"], state.warnings) == (trained.results["miou"], [])
    for ours, theirs in zip(state.results["per_class"], trained.results["per_class"], strict=True):
        assert ours.items() >= theirs.items()
    assert "ignore=[9]" in state.results["as_trained"] and (state.folder.artifacts / FOLDER).is_dir()

    assert "trained on 2 of these 2" in run_workload("evaluate", model="last", data=data / "train").warnings[0]
    elsewhere = run_workload("evaluate", model="last", data=shutil.copytree(data, data.with_name("copy")))
    assert elsewhere.results["miou"] == trained.results["miou"] and "by id alone" in " ".join(elsewhere.warnings)
    assert "ignore=9" in run_workload("evaluate", model="last", data=data, as_trained=False).cause.advice


def test_without_splits_the_images_that_were_held_out_can_be_told_apart(train, run_workload, data):
    trained = train(data / "val")
    whole, unseen = (
        run_workload("evaluate", model="last", data=data / "val", split=split) for split in ("auto", "unseen")
    )
    assert "trained on 5 of these 6" in " ".join(whole.warnings) and whole.results["split"] == "all"
    assert whole.results["miou_unseen"] == unseen.results["miou"] == pytest.approx(trained.results["miou"])


def test_classes_in_another_order_are_matched_by_name(evaluate, tmp_path):
    same, turned = (
        evaluate(model=checkpoint(tmp_path / names, names)) for names in ("ground,square,bar", "bar,ground,square")
    )
    before, after = (np.array(state.results["confusion"]["pixels"]) for state in (same, turned))
    assert np.array_equal(after, before[:, [1, 2, 0, 3]]) and not np.array_equal(after, before)
    assert "matched by name" in turned.warnings[0]


def test_a_class_of_the_same_id_and_another_name_is_never_right(evaluate, tmp_path):
    model = checkpoint(tmp_path / "model", "ground,circle,bar")
    stopped = evaluate(model=model)
    assert (
        stopped.cause.kind == "bad-input"
        and "square (1)" in stopped.cause.message
        and "circle" in stopped.cause.message
    )
    wrong, paired = evaluate(model=model, unmatched="wrong"), evaluate(model=model, class_map="circle=square")
    assert wrong.results["per_class"][1]["iou"] == 0 < paired.results["per_class"][1]["iou"]
    assert "circle" in wrong.warnings[0] and not paired.warnings


def test_it_takes_a_model_or_predictions(evaluate, data):
    with pytest.raises(InputError, match="model is needed"):
        evaluate()
    with pytest.raises(InputError, match="leave one out"):
        evaluate(model="some/model", predictions=data)


@pytest.mark.parametrize(
    ("words", "given"),
    [
        ("a b", {"model": "a", "data": "b"}),
        ("a --set predictions=b", {"model": None, "data": "a"}),
        ("a --set images=b --set masks=c", {"model": "a", "data": None}),
        ("a --set images=b --set predictions=c", {"model": None, "data": "a"}),
    ],
)
def test_a_lone_argument_is_whichever_of_model_and_data_is_not_set(monkeypatch, words, given):
    monkeypatch.setattr(shortcuts, "_launch", lambda preset, flags, **options: options)
    assert shortcuts.evaluate.main(words.split(), standalone_mode=False) == given
