import numpy as np
import pytest

from segtui.config.presets import load_preset
from segtui.config.resolve import resolve
from segtui.data.classes import IGNORE, Class
from segtui.data.labels.class_match import join_classes
from segtui.errors import InputError
from tests.data.made import IDS, PHOTO, WHITE, checked, coco, labelme, marked, photo, write


def masks(root, mask, names="12", classes=None, seed=""):
    files = {f"images/{name}.png": photo(f"{seed}{name}") for name in names}
    files |= {f"masks/{name}.png": mask for name in names} | ({"classes.txt": classes} if classes else {})
    return write(root, files)


def named(dataset):
    return {one.id: one.name for one in dataset.classes}


def labels(case):
    return case.slices[0].read_labels()


def test_classes_are_matched_by_name_whatever_their_ids_and_formats(tmp_path):
    first = masks(tmp_path / "a", IDS, classes="background\ndog\ncat")
    shapes = write(tmp_path / "b", {"x.png": PHOTO, "labels.json": coco(["x.png"])})
    drawn = write(tmp_path / "c", {"a.png": PHOTO, "a.json": labelme("Bird", "Dog")})
    dataset, warnings = checked(first, more_data=[shapes, drawn])
    assert named(dataset) == {0: "background", 1: "dog", 2: "cat", 3: "Bird"}
    assert [(labels(case)[12, 12], labels(case)[20, 40]) for case in dataset.train] == [(1, 2), (1, 2), (2, 1), (3, 1)]
    assert dataset.train[2].slices[0].read_instances().class_ids.tolist() == [2, 1]
    assert "only it has Bird, and it lacks cat" in warnings["some-classes-3"] and "some-classes-2" not in warnings


def test_the_last_label_of_an_image_wins_and_keeps_its_name_and_split(tmp_path):
    first = tmp_path / "a"
    masks(first / "train", IDS), masks(first / "val", IDS, "3")
    files = {"images/fixed.png": photo("3"), "images/1.png": PHOTO}
    later = write(tmp_path / "b", files | {"masks/fixed.png": marked(0, 2, 1), "masks/1.png": IDS})
    dataset, _ = checked(first, more_data=[later])
    assert [case.name for case in dataset.train] == ["1", "2", "1 (b)"] and dataset.replaced == 1
    assert [case.name for case in dataset.val] == ["3"] and (labels(dataset.val[0]) == marked(0, 2, 1)).all()


def test_an_image_that_a_later_dataset_holds_out_is_held_out(tmp_path):
    masks(tmp_path / "b/train", IDS, "3"), masks(tmp_path / "b/val", IDS, "2")
    dataset, _ = checked(masks(tmp_path / "a", IDS), more_data=[tmp_path / "b"])
    assert [[case.name for case in part] for part in (dataset.train, dataset.val)] == [["1", "3"], ["2"]]


def test_only_an_unnamed_dataset_takes_the_first_ones_values(tmp_path):
    first, bare = masks(tmp_path / "a", marked(0, 1, 2)), masks(tmp_path / "b", marked(1, 2, 0), "3")
    own = masks(tmp_path / "c", IDS, "4", classes="car\nsky\nroad")
    dataset, warnings = checked(first, more_data=[bare, own], classes="sky,road", ignore="2")
    assert named(dataset) == {0: "sky", 1: "road", 2: "car"} and "matched-by-id-2" not in warnings
    assert (labels(dataset.train[2]) == marked(1, IGNORE, 0, dtype=np.int16)).all()
    assert (labels(dataset.train[3]) == marked(2, 0, 1)).all()


@pytest.mark.parametrize("values", [(0, 2, 2), (0, 1, 1), (1, 1, 1), (1, 2, 255)])
def test_one_unnamed_image_with_some_of_the_classes_goes_by_id_with_a_warning(tmp_path, values):
    first = masks(tmp_path / "a", IDS, classes="sky\nroad\ncar")
    dataset, warnings = checked(first, more_data=[masks(tmp_path / "b", marked(*values), "3")])
    assert named(dataset) == {0: "sky", 1: "road", 2: "car"} and "by id alone" in warnings["matched-by-id-2"]
    assert (labels(dataset.train[2]) == np.where(marked(*values) == 255, IGNORE, marked(*values).astype(int))).all()


def test_black_and_white_masks_take_the_name_of_the_other_datasets_only_class(tmp_path):
    later = write(tmp_path / "b", {"a.png": PHOTO, "a.json": labelme("crack")})
    dataset, warnings = checked(masks(tmp_path / "a", WHITE), more_data=[later])
    assert named(dataset) == {0: "background", 1: "crack"} and "crack as object" in warnings["matched-by-id-2"]


@pytest.mark.parametrize(
    ("known", "more", "ids"),
    [
        ({0: "background", 3: "object"}, {0: "class 0", 3: "class 3", 7: "class 7"}, {0: 0, 3: 3, 7: 7}),
        ({0: "background", 1: "car", 2: "object"}, {0: "background", 1: "object"}, {0: 0, 1: 2}),
        ({0: "background", 1: "object"}, {0: "background", 1: "car", 2: "bus"}, {0: 0, 1: 3, 2: 2}),
    ],
)
def test_the_object_of_two_valued_masks_is_not_mistaken_for_another_class(known, more, ids):
    sides = [[Class(number, name, (number, 0, 0)) for number, name in side.items()] for side in (known, more)]
    assert join_classes(*sides).ids == ids


def test_patterns_serve_a_later_dataset_only_if_they_fit_it(tmp_path):
    first, alike = (
        write(tmp_path / name, {"{}/p.png": lambda _, n=name: photo(n + _), "{}/q.png": IDS}) for name in "ab"
    )
    more = [alike, masks(tmp_path / "c", IDS)]
    assert len(checked(first, more_data=more, images="{case}/p.png", masks="{case}/q.png")[0].train) == 6


def test_more_data_is_relative_to_its_preset_and_may_have_commas(tmp_path):
    for name in ("a", "b", "c,d"):
        (tmp_path / name).mkdir()

    def more_data(written):
        (tmp_path / "p.toml").write_text(f'workload = "train"\n[options]\ndata = "a"\nmore_data = {written}\n')
        return resolve(load_preset(str(tmp_path / "p.toml"))).options["more_data"]

    assert more_data('["b", "c,d"]') == [str(tmp_path / "b"), str(tmp_path / "c,d")]
    assert (more_data('"c,d"'), len(more_data('"a,b"'))) == ([str(tmp_path / "c,d")], 2)
    with pytest.raises(InputError, match="does not exist"):
        more_data('["e"]')


def test_the_command_takes_several_datasets(segtui, tmp_path):
    masks(tmp_path / "a", IDS), masks(tmp_path / "b, mended", IDS, "23")
    results = segtui("check-data", "a", "b, mended", "--json", cwd=tmp_path).json["results"]
    assert (results["images"], results["datasets"], results["labels_replaced"]) == (3, 2, 1)
