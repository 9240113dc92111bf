"""Values, colours and folders that could be read in two ways get the right score, or none."""

import numpy as np
import pytest
from PIL import Image

from tests.predictions import save_model
from tests.tiny_semantic import save_tiny_dino
from tests.workloads.evaluate.conftest import photo

BLACK, RED, GREEN, BLUE = (0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)


def boxes(number):
    """The first two masks lack class 2."""
    ids = np.zeros((40, 60), np.uint8)
    ids[4:14, 4:20], ids[20:30, 4:20] = 1, 2 * (number > 1)
    return ids


def write(folder, draw, palette=None):
    folder.mkdir(parents=True)
    for number in range(4):
        picture = Image.fromarray(draw(number))
        if palette:
            picture.putpalette([value for colour in palette(number) for value in colour])
        picture.save(folder / f"{number}.png")
    return folder


@pytest.fixture
def score(run_workload, tmp_path):
    def run(labels, predicted, **options):
        if not (tmp_path / "set").exists():
            write(tmp_path / "set/images", photo), write(tmp_path / "set/masks", *labels)
            write(tmp_path / "predicted", *predicted)
        return run_workload("evaluate", data=tmp_path / "set", predictions=tmp_path / "predicted", **options)

    return run


COLOURED = (boxes, lambda _: [BLACK, RED, GREEN])


def test_the_right_numbers_under_another_palette_score_1(score):
    assert score(COLOURED, (boxes, lambda _: [BLACK, GREEN, BLUE])).results["miou"] == 1


def test_the_right_colours_in_palettes_that_were_renumbered_file_by_file_score_1(score):
    swapped = (
        (lambda n: np.uint8([0, 2, 1])[boxes(n)] if n % 2 else boxes(n)),
        lambda n: [BLACK, *[RED, GREEN][:: 1 - n % 2 * 2]],
    )
    assert score(COLOURED, swapped).results["miou"] == 1


def test_a_palette_that_fits_both_readings_is_refused_until_one_is_chosen(score):
    predicted = (boxes, lambda _: [BLACK, GREEN, RED])
    assert "palette=index" in score(COLOURED, predicted).cause.advice
    assert [score(COLOURED, predicted, palette=way).results["miou"] for way in ("index", "colour")] == [1, 1 / 3]


@pytest.mark.parametrize("labelled", [1, 255])
def test_255_beside_the_objects_own_value_is_not_the_object(score, labelled):
    def unsure(number):
        return np.uint8([0, 255 if number else 1, 0])[boxes(number)]

    labels = (lambda number: np.uint8([0, labelled, 0])[boxes(number)],)
    assert "no class of the dataset: 255" in score(labels, (unsure,)).cause.message
    assert score(labels, (unsure,), unmatched="wrong").results["per_class"][1]["iou"] == 0.25


@pytest.mark.parametrize("labelled", [1, 255])
def test_a_black_and_white_palette_with_its_white_first_is_read_as_it_looks(score, labelled):
    white_first = (lambda number: np.uint8([1, 0, 1])[boxes(number)], lambda _: [(255, 255, 255), BLACK])
    assert score((lambda number: np.uint8([0, labelled, 0])[boxes(number)],), white_first).results["miou"] == 1


def test_mask_ap_counts_every_object(score):
    def cells(_):
        ids = np.zeros((40, 60), np.uint16)
        ids[::4, ::4] = np.arange(1, 151).reshape(10, 15)
        return ids

    assert score((cells,), (cells,), mask_values="objects").results["mask_ap"] == 1
    assert score((cells,), (cells,), mask_values="objects", max_objects=100).results["mask_ap"] < 0.7


@pytest.mark.parametrize("place", ["out", "out/coco.json"])
def test_the_masks_of_two_models_are_not_scored_as_one(run_workload, evaluate, data, tmp_path, place):
    given = {"data": data / "val/images", "output": tmp_path / "out", "formats": "png,coco"}
    run_workload("predict", model=str(save_model(tmp_path / "a")), **given)
    second = run_workload("predict", model=str(save_model(tmp_path / "b", seed=1)), **given, overwrite=True, limit=2)
    assert "masks of different models" in second.cause.message
    assert "name 2 models" in evaluate(predictions=tmp_path / place).cause.message


@pytest.mark.parametrize("whole", ["elsewhere", "the same images", "other masks", "val_data"])
def test_the_ignore_of_scribbles_is_not_applied_to_whole_masks(run_workload, tmp_path, whole):
    def strokes(number):
        return ((boxes(number) > 0) + np.uint8(1)) * (np.arange(60) % 8 < 2)

    write(tmp_path / "strokes/images", photo), write(tmp_path / "strokes/masks", strokes)
    write(tmp_path / "full/images", photo if whole != "elsewhere" else lambda number: photo(number + 9))
    masks = write(tmp_path / "full/masks", lambda number: (boxes(number) > 0) * np.uint8(255))
    encoder = str(save_tiny_dino(tmp_path / "dino"))
    options = {"epochs": 1, "scale": 1, "ignore": "0", "classes": "background=1,object=2"}
    assert run_workload("train", data=tmp_path / "strokes", model=encoder, **options).status == "ok"
    given = {"data": tmp_path / "strokes", "masks": masks} if whole == "other masks" else {"data": tmp_path / "full"}
    if whole == "val_data":
        state = run_workload("evaluate", model="last", data=tmp_path / "strokes", val_data=tmp_path / "full")
        assert "as_trained" not in state.results
        return
    ours, plain = (run_workload("evaluate", model="last", as_trained=way, **given).results for way in (True, False))
    assert ours["miou"] == plain["miou"] < 1 and len(ours["per_class"]) == 2


def test_255_among_a_few_numbered_objects_is_not_one_more(score):
    predicted = (lambda number: np.where(np.arange(60) > 50, np.uint8(255), boxes(number)),)
    assert "no class of the dataset: 255" in score((boxes,), predicted, mask_values="objects").cause.message
