import unicodedata

import numpy as np
import pytest
from PIL import Image

from segtui.errors import InputError
from segtui.metrics.overlap import mask_iou
from tests.data.made import for_finetune


def make(root, *names, size=(12, 8)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture = Image.new("L", size)
        picture.paste(255, (0, 0, size[0] // 2, size[1]))
        picture.save(root / name)


def pairs(root, **folders):
    found = for_finetune(None if folders else root, **folders)[0].train
    return [(str(item.slice.path.relative_to(root)), str(item.slice.labels.path.relative_to(root))) for item in found]


@pytest.mark.parametrize(
    "expected",
    [
        [("images/a.jpg", "masks/a.png"), ("images/b.v2.JPEG", "masks/b.v2.PNG")],
        [("Images/Shot 1.tif", "MASKS/shot 1 .png")],
        [("JPEGImages/a.jpg", "SegmentationClass/a.png")],
        [("images/a.jpg", "masks/a_mask.png"), ("images/b.jpg", "masks/b-SEG.png"), ("images/c.jpg", "masks/gt_c.png")],
        [("images/1_sat.jpg", "labels/1_mask.png"), ("images/img_2.jpg", "labels/mask_2.png")],
        [("images/face.jpg", "masks/face.png"), ("images/face_mask.jpg", "masks/face_mask.png")],
        [("a.jpg", "a_mask.png"), ("b.jpg", "b.mask.png")],
        [("a.jpg", "masks/a.png")],
        [("JPEGImages/cat/0.jpg", "Annotations/cat/0.png"), ("JPEGImages/dog/0.jpg", "Annotations/dog/0.png")],
        [("images/café.jpg", unicodedata.normalize("NFD", "masks/café.png"))],
    ],
    ids=lambda expected: expected[0][1],
)
def test_images_find_their_masks(tmp_path, expected):
    make(tmp_path, *(name for pair in expected for name in pair))
    for folder in [tmp_path, *(path for path in tmp_path.iterdir() if path.is_dir())]:
        (folder / "._a.jpg").write_text("resource fork")
        (folder / "notes.txt").write_text("not a picture")
    assert pairs(tmp_path) == expected


def test_folders_can_be_named_outright(tmp_path):
    make(tmp_path, "photos/a.jpg", "truth/a.png")
    assert pairs(tmp_path, images=tmp_path / "photos", masks=tmp_path / "truth") == [("photos/a.jpg", "truth/a.png")]
    with pytest.raises(InputError, match=r"masks=truth/\{case\}"):
        pairs(tmp_path)


def test_a_video_called_train_is_not_a_split(tmp_path):
    make(tmp_path, *(f"{part}/{video}/0.png" for part in ("images", "masks") for video in ("train", "bear")))
    assert len(pairs(tmp_path)) == 2


def test_pairs_are_found_beside_a_json_file_about_them(tmp_path):
    make(tmp_path, "a.jpg", "a_mask.png")
    (tmp_path / "dataset-metadata.json").write_text("{}")
    assert pairs(tmp_path) == [("a.jpg", "a_mask.png")]


def test_full_voc_uses_instance_masks_and_its_list_of_segmented_images(tmp_path):
    make(tmp_path, "JPEGImages/a.jpg", "JPEGImages/b.jpg", "SegmentationObject/a.png", "SegmentationClass/a.png")
    (tmp_path / "ImageSets" / "Segmentation").mkdir(parents=True)
    (tmp_path / "ImageSets" / "Segmentation" / "trainval.txt").write_text("a\r\n")
    assert pairs(tmp_path) == [("JPEGImages/a.jpg", "SegmentationObject/a.png")]


def test_a_voc_list_may_have_spaces_suffixes_and_further_columns(tmp_path):
    stems = ("a", "b", "my photo")
    make(tmp_path, *(f"{folder}/{stem}.png" for folder in ("JPEGImages", "SegmentationObject") for stem in stems))
    (listed := tmp_path / "ImageSets" / "Segmentation" / "trainval.txt").parent.mkdir(parents=True)
    listed.write_text("a 1\nb.JPG\nmy photo \n")
    assert len(pairs(tmp_path)) == 3
    listed.write_text("c\n")
    with pytest.raises(InputError, match="none of the images"):
        pairs(tmp_path)


@pytest.mark.parametrize(
    ("mode", "background", "colour", "objects_on_black"),
    [("1", 1, 0, 1), ("L", 255, 0, 1), ("L", 255, 3, 2), ("RGB", "white", "red", 2), ("I;16", 65535, 0, 1)],
)
def test_a_white_background_is_refused_until_it_is_named(tmp_path, mode, background, colour, objects_on_black):
    make(tmp_path, "images/a.png", "images/b.png", "masks/a.png")
    mask = Image.new(mode, (12, 8), background)
    mask.save(tmp_path / "masks/b.png")
    mask.paste(Image.new(mode, (5, 4), colour), (2, 2))
    mask.save(tmp_path / "masks/a.png")
    with pytest.raises(InputError, match=r"in 2 of 2 masks.*background=white"):
        for_finetune(tmp_path)[0]
    found = for_finetune(tmp_path, background="white")[0]
    (image,) = found.train
    (pixels,) = image.masks()
    assert (pixels.sum(), pixels.min(), found.empty_masks) == (20, 0, 1)
    assert for_finetune(tmp_path, background="black", void=False)[0].train[0].count == objects_on_black


def test_a_few_masks_that_fill_their_border_are_only_marked(tmp_path):
    make(tmp_path, "images/a.png", "images/b.png", "masks/a.png")
    Image.new("L", (12, 8), 255).save(tmp_path / "masks/b.png")
    assert "border: 1, such as b.png" in for_finetune(tmp_path)[1]["background"]


def test_missing_and_doubled_partners_are_named_together(tmp_path):
    make(tmp_path, "images/a.jpg", "images/a.png", "images/b.jpg", "masks/a.png", "masks/a_mask.png", "masks/c.png")
    with pytest.raises(InputError, match="4 problems") as caught:
        pairs(tmp_path)
    for part in ("a.png have the same name", "has two masks", "b.jpg has no mask", "c.png has no image"):
        assert part in caught.value.message


def test_corrupt_files_and_wrong_sizes_are_named_together(tmp_path):
    make(tmp_path, "images/a.jpg", "images/b.jpg", "images/c.jpg", "masks/a.png", "masks/b.png")
    make(tmp_path, "masks/c.png", size=(6, 4))
    (tmp_path / "images/a.jpg").write_bytes((tmp_path / "images/a.jpg").read_bytes()[:-8])
    (tmp_path / "masks/b.png").write_text("<html>")
    with pytest.raises(InputError, match="3 problems") as caught:
        pairs(tmp_path)
    for part in ("a.jpg is damaged", "b.png is not a readable image", "c.jpg is 12x8", "c.png are 6x4"):
        assert part in caught.value.message


def test_masks_belong_to_the_upright_image(tmp_path):
    make(tmp_path, "images/a.jpg", "masks/a.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (8, 12)).save(tmp_path / "images/a.jpg", exif=exif)
    assert len(pairs(tmp_path)) == 1
    make(tmp_path, "masks/a.png", size=(8, 12))
    with pytest.raises(InputError, match="EXIF orientation"):
        pairs(tmp_path)


def test_a_dataset_of_empty_masks_is_refused(tmp_path):
    make(tmp_path, "images/a.jpg", "masks/a.png")
    Image.new("L", (12, 8)).save(tmp_path / "masks/a.png")
    with pytest.raises(InputError, match="no objects"):
        pairs(tmp_path)


def test_voc_has_the_same_twelve_objects_as_masks_and_as_coco(test_data):
    forms = [for_finetune(test_data / "voc" / name)[0].train for name in ("", "annotations.json")]
    from_masks, from_coco = ({item.slice.path: list(item.masks()) for item in form} for form in forms)
    assert sum(map(len, from_masks.values())) == sum(map(len, from_coco.values())) == 12
    best = [
        max(mask_iou(mask, other) for other in from_coco[image]) for image in from_masks for mask in from_masks[image]
    ]
    assert np.median(best) > 0.9  # not all: polygons may overlap, and a mask file cannot
