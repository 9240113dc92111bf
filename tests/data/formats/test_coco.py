import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_mask

from segtui.errors import InputError
from tests.data.made import for_finetune, opened

SQUARE = np.zeros((20, 30), np.int8)
SQUARE[5:15, 10:20] = 1
POLYGON = [10, 5, 20, 5, 20, 15, 10, 15]
RUNS = [205, *[10, 10] * 9, 10, 205]


def compressed(mask):
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def document(*segmentations, **image):
    return {
        "images": [{"id": 1, "file_name": "café 1.jpg", "width": 30, "height": 20, **image}],
        "annotations": [{"image_id": 1, "segmentation": shape} for shape in segmentations or [[POLYGON]]],
    }


@pytest.fixture
def read(tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (30, 20)).save(tmp_path / "images" / "café 1.jpg")

    def surveyed(content, encoding="utf-8", **options):
        text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
        (tmp_path / "labels.JSON").write_text(text, encoding=encoding, newline="\r\n")
        return for_finetune(tmp_path, **options)[0]

    return surveyed


def masks(found):
    return [mask.tolist() for image in found.train for mask in image.masks()]


@pytest.mark.parametrize(
    "segmentation",
    [
        [POLYGON],
        POLYGON,
        np.reshape(POLYGON, (4, 2)).tolist(),
        [[f" {number} " for number in POLYGON]],
        [[10, 5, 15, 5, 15, 15, 10, 15], [15, 5, 20, 5, 20, 15, 15, 15], [1, 1, 3, 3]],
        {"size": [20, 30], "counts": RUNS},
        {"size": ["20", "30"], "counts": list(map(str, RUNS))},
        compressed(SQUARE),
        [compressed(SQUARE)],
    ],
)
def test_every_form_of_segmentation_gives_the_same_mask(read, segmentation):
    assert masks(read(document(segmentation))) == [SQUARE.tolist()]


@settings(max_examples=30)
@given(mask=arrays(bool, (20, 30)).filter(np.any))
def test_any_compressed_mask_reads_back(read, mask):
    assert masks(read(document(compressed(mask)))) == [mask.tolist()]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_any_encoding_of_json_gives_the_same_result(read, encoding):
    assert masks(read(document(), encoding)) == [SQUARE.tolist()]


def test_another_encoding_is_named_as_the_cause(read):
    with pytest.raises(InputError, match="neither UTF-8 nor UTF-16"):
        read(document(), "cp1252")


@pytest.mark.parametrize(
    "image",
    [
        {"id": " 1", "width": "30", "height": 20.0},
        {"width": None, "height": 0},
        {"file_name": " Images\\CAFÉ 1.JPG "},
        {"file_name": "C:\\Users\\someone\\café 1.jpg"},
        {"file_name": "/on/another/machine/café 1.jpg"},
    ],
    ids=str,
)
def test_entries_as_other_tools_write_them(read, image):
    text = json.dumps(document(**image)).replace('"annotations"', '"Annotations "').replace("image_id", "Image_ID")
    assert masks(read(text)) == [SQUARE.tolist()]


def test_the_layout_of_coco_itself(tmp_path):
    for folder in ("annotations", "train2017"):
        (tmp_path / folder).mkdir()
    Image.new("RGB", (30, 20)).save(tmp_path / "train2017" / "café 1.jpg")
    for split in ("train", "val"):
        (tmp_path / "annotations" / f"instances_{split}2017.json").write_text(json.dumps(document()))
    assert masks(for_finetune(tmp_path / "annotations" / "instances_train2017.json")[0]) == [SQUARE.tolist()]
    (tmp_path / "annotations" / "instances_train2014.json").write_text(json.dumps(document()))
    with pytest.raises(InputError, match="3 JSON files"):
        for_finetune(tmp_path)


def test_paths_from_another_machine_keep_the_folders_that_tell_them_apart(tmp_path):
    names = ["C:\\work\\cat\\1.jpg", "/elsewhere/dog/1.jpg"]
    content = {"images": [{"id": n, "file_name": name} for n, name in enumerate(names)], "annotations": []}
    (tmp_path / "labels.json").write_text(json.dumps(content))
    Image.new("RGB", (30, 20)).save(tmp_path / "1.jpg")
    with pytest.raises(InputError, match=r"but only .*1\.jpg is there"):
        for_finetune(tmp_path)[0]

    own = [tmp_path / "images" / folder / "1.jpg" for folder in ("cat", "dog")]
    for path in own:
        path.parent.mkdir(parents=True)
        Image.new("RGB", (30, 20)).save(path)
    assert [case.path for case in opened(tmp_path).train] == own


def test_crowds_and_empty_shapes_are_skipped_and_counted(read):
    content = document([POLYGON], compressed(SQUARE), [], compressed(0 * SQUARE))
    content["annotations"][1]["iscrowd"] = "1"
    found = read(content)
    assert (len(masks(found)), found.train[0].slice.counts.crowds, found.empty_masks) == (1, 1, 2)
    assert len(masks(read(content, skip_crowds=False))) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n"images": [,]}', "not valid JSON at line 2"),
        ("[" * 100_000, "nested too deeply"),
        ({"images": []}, 'no "annotations" list'),
        (document(file_name="gone.jpg"), '"gone.jpg", which is not in'),
        (document(id=2), r"annotations\[0\] belongs to image 1"),
        (document(width=31), "is 30x20, but its labels .* are 31x20"),
        (document(width=10**6, height=10**6), "1000000x1000000 pixels"),
        (document([[*POLYGON, 3]]), "odd number"),
        (document([[*POLYGON, 1e12, 0]]), "far outside"),
        (document([[*POLYGON, "x", 0]]), "not made of numbers"),
        (document({"size": [30, 20], "counts": RUNS}), "RLE of size 20x30"),
        (document({"size": [20, 30], "counts": RUNS[:-1]}), "do not add up"),
        (document({"size": [20, 30], "counts": compressed(SQUARE)["counts"] + "9"}), "do not add up"),
        (document({"size": [20, 30], "counts": "ooo"}), "not in COCO's encoding"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_file_says_what_is_wrong_and_where(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(st.sampled_from(["size", "counts"]), inner),
    max_leaves=12,
)
PLACES = [
    *(("images", 0, key) for key in ("id", "file_name", "width", "height")),
    *(("annotations", 0, key) for key in ("image_id", "segmentation", "iscrowd")),
    ("annotations", 0, "segmentation", 0),
    ("annotations", 1, "segmentation", "counts"),
    ("annotations", 1, "segmentation", "size"),
    ("images", 0),
    ("annotations", 0),
]


@settings(max_examples=300)
@given(place=st.sampled_from(PLACES), value=JSON)
def test_any_value_anywhere_gives_masks_or_a_clear_error(read, place, value):
    content = inner = copy.deepcopy(document([POLYGON], compressed(SQUARE)))
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    try:
        assert all(np.shape(mask) == (20, 30) and np.any(mask) for mask in masks(read(json.dumps(content))))
    except InputError as error:
        assert "labels.JSON" in error.message
