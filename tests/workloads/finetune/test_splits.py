from unittest.mock import Mock

import pytest
from PIL import Image

from segtui.data.cells import write_cells
from segtui.errors import InputError
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.splits import check_and_split, list_data
from tests.data.made import PHOTO, WHITE, for_finetune, photo, write


@pytest.mark.parametrize(
    ("background", "expected"), [("auto", {"blurred-masks", "background"}), ("black", {"blurred-masks"})]
)
def test_doubtful_masks_are_warned_of(tmp_path, background, expected):
    write_cells(tmp_path, 4, size=64, cells=1)
    first, second, *_ = sorted((tmp_path / "masks").iterdir())
    Image.new("L", (64, 64), 255).save(first)
    large = Image.new("RGB", (128, 128))
    large.paste("teal", (31, 31, 91, 91))
    large.reduce(2).save(second)
    options, report = FinetuneOptions(data=tmp_path, background=background), Mock()
    check_and_split(list_data(options, Mock()), options, report)
    assert {call.args[0] for call in report.warn.call_args_list} == expected


PAIRS = {
    f"{folder}/{name}.png": content for name in "abcd" for folder, content in (("images", PHOTO), ("masks", WHITE))
}


def test_the_images_of_a_validation_list_are_not_trained_on(tmp_path):
    splits, _ = for_finetune(write(tmp_path, PAIRS | {"train.txt": "a\nb\nc\n", "val.txt": "d\n"}))
    assert [[image.slice.name for image in part] for part in (splits.train, splits.val)] == [["a", "b", "c"], ["d"]]


@pytest.mark.parametrize("seed", range(4))
def test_near_copies_stay_on_one_side(tmp_path, seed):
    write(tmp_path, PAIRS | {"images/a.png": photo(0), "images/b.png": photo(0) // 2})
    options = FinetuneOptions(data=tmp_path, val_fraction=0.5, seed=seed)
    held = {image.slice.name for image in check_and_split(list_data(options, Mock()), options, Mock()).val}
    assert held and ("a" in held) == ("b" in held)


def test_a_stray_value_does_not_turn_white_objects_into_void(tmp_path):
    stray = WHITE.copy()
    stray[0, 0] = 128
    write(tmp_path, PAIRS | {"masks/a.png": stray})
    with pytest.raises(InputError, match="255 could be the object, or unlabelled"):
        for_finetune(tmp_path)
    assert for_finetune(tmp_path, ignore=[128])[0].counts()["objects"] == 4
