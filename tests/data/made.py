"""Small datasets, written from a table of file names, and opened as every workload opens them."""

import json
import zlib
from dataclasses import dataclass, field

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from segtui.config.labels import LabelOptions
from segtui.data.dataset import open_dataset, slices_of
from segtui.data.masks import PALETTE
from segtui.errors import InputError
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.splits import check_and_split, list_data

HEIGHT, WIDTH = 48, 64
BOXES = {1: (8, 8, 24, 24), 2: (32, 16, 56, 40)}  # left, top, right, bottom
IDS = np.zeros((HEIGHT, WIDTH), np.uint8)
for number, (left, top, right, bottom) in BOXES.items():
    IDS[top:bottom, left:right] = number
BINARY = (IDS > 0).astype(np.uint8)
WHITE = BINARY * 255
PHOTO = "a photo that is unlike any other"
RED, GREEN, BLACK = (255, 0, 0), (0, 255, 0), (0, 0, 0)


def marked(*marks, dtype=np.uint8):
    """IDS with these three values or colours in place of 0, 1 and 2."""
    return np.array(marks, dtype)[IDS]


def with_palette(ids, palette=PALETTE):
    picture = Image.fromarray(ids)
    picture.putpalette(np.array(palette, np.uint8).tobytes())
    return picture


def corners(number, inset=0.5):
    """The centres of a box's corner pixels, as YOLO and LabelMe fill the outline too. COCO's have no inset."""
    left, top, right, bottom = (np.add(BOXES[number], (inset, inset, -inset, -inset))).tolist()
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def yolo_lines(*numbers):
    """The two boxes as polygons of these classes."""
    polygons = (np.divide(corners(box), (WIDTH, HEIGHT)).ravel().round(6) for box in BOXES)
    return "".join(f"{number} {' '.join(map(str, xy))}\n" for number, xy in zip(numbers, polygons, strict=False))


def labelme(*labels, image="a.png", shapes=()):
    drawn = [
        {"label": label, "points": corners(box), "group_id": None, "shape_type": "polygon", "flags": {}}
        for label, box in zip(labels, BOXES, strict=False)
    ]
    about = {"imagePath": image, "imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
    return {"version": "5.4.1", "flags": {}, "shapes": [*drawn, *shapes], **about}


def coco(names, categories=({"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}), used=(1, 2)):
    images = [{"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT} for n, name in enumerate(names)]
    annotations = [
        {"image_id": n, "category_id": category, "segmentation": [np.ravel(corners(box, 0)).tolist()], "iscrowd": 0}
        for n in range(len(names))
        for category, box in zip(used, BOXES, strict=True)
    ]
    return {"images": images, "annotations": annotations, "categories": list(categories)}


def photo(seed, shape=(HEIGHT, WIDTH)):
    coarse = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 256, (12, 16, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BICUBIC))


def write(root, files):
    """A name with {} stands for two files, 1 and 2. An array for a .nii file is [slices, H, W] or with bands last."""
    for pattern, content in files.items():
        for name in dict.fromkeys(pattern.replace("{}", number) for number in "12"):
            (path := root / name).parent.mkdir(parents=True, exist_ok=True)
            _save(path, photo(name) if content is PHOTO else content(name) if callable(content) else content)
    return root


def _save(path, content):
    if isinstance(content, dict | list):
        content = json.dumps(content)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif isinstance(content, Image.Image):
        content.save(path)
    elif ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(content.swapaxes(0, 2), np.eye(4)), path)
    elif path.suffix in (".tif", ".tiff"):
        tifffile.imwrite(path, content)
    else:
        Image.fromarray(content).save(path)


@dataclass
class Warnings:
    given: dict = field(default_factory=dict)

    def phase(self, *_):
        pass

    def step(self, **_):
        pass

    def results(self, **_):
        pass

    def warn(self, key, message):
        self.given[key] = message


def checked(data, *, strict=True, known=(), **options):
    """The dataset, and its warnings by key."""
    report = Warnings()
    return open_dataset(LabelOptions(data=data, **options), report, strict=strict, known=known), report.given


def opened(data, **options):
    return checked(data, **options)[0]


def slices(dataset, split="train"):
    return slices_of(dataset.splits[split])


def for_finetune(data, **options):
    """Its images that have objects, none of them held out, and its warnings by key."""
    options, report = FinetuneOptions(data=data, val_fraction=0, **options), Warnings()
    return check_and_split(list_data(options, None), options, report), report.given


def refusal(data, **options):
    with pytest.raises(InputError) as caught:
        opened(data, **options)
    return f"{caught.value.message} {caught.value.advice}"


def names(dataset):
    return {one.id: one.name for one in dataset.classes}


def sizes(dataset):
    return {split: len(slices_of(cases)) for split, cases in dataset.splits.items()}


def assert_labels(dataset, expected):
    for one in slices_of(dataset.cases):
        assert np.array_equal(one.read_labels(), expected), one.name
