"""Small copies of the layouts of well-known datasets and labelling tools, with made-up pixels."""

from typing import NamedTuple

import numpy as np
import pytest

from segtui.data.dataset import slices_of
from tests.data.made import (
    BINARY,
    BLACK,
    GREEN,
    IDS,
    PHOTO,
    RED,
    WHITE,
    assert_labels,
    checked,
    coco,
    for_finetune,
    labelme,
    marked,
    names,
    opened,
    photo,
    refusal,
    sizes,
    with_palette,
    write,
    yolo_lines,
)

OBJECT = {0: "background", 1: "object"}
PETS = {0: "background", 1: "cat", 2: "dog"}
UNNAMED = {0: "class 0", 1: "class 1", 2: "class 2"}
ONE, TWO, THREE = {"train": 2}, {"train": 2, "val": 2}, {"train": 2, "val": 2, "test": 2}
COLOURS = marked(BLACK, RED, GREEN)
HASH = "0123456789abcdef" * 2
ROBOFLOW = [
    {"id": 0, "name": "pets", "supercategory": "none"},
    {"id": 1, "name": "cat", "supercategory": "pets"},
    {"id": 2, "name": "dog", "supercategory": "pets"},
]
LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:255,0,0::\ndog:0,255,0::\n"


class Layout(NamedTuple):
    files: dict
    splits: dict = ONE
    classes: dict = OBJECT
    labels: np.ndarray = BINARY
    warnings: tuple = ()


def each(splits, files):
    return {name.replace("SPLIT", split): content for split in splits.split() for name, content in files.items()}


def volume(name):
    return photo(name).transpose(2, 0, 1)[:2].astype(np.int16) * 4


LAYOUTS = {
    "roboflow-masks": Layout(
        each(
            "train valid test",
            {
                f"SPLIT/SPLIT{{}}_jpg.rf.{HASH}.jpg": PHOTO,
                f"SPLIT/SPLIT{{}}_jpg.rf.{HASH}_mask.png": IDS,
                "SPLIT/_classes.csv": "Pixel Value, Class\n0, background\n1, cat\n2, dog",
            },
        )
        | {"README.roboflow.txt": "Exported"},
        THREE,
        PETS,
        IDS,
    ),
    "roboflow-coco": Layout(
        each(
            "train valid", {"SPLIT/{}.jpg": PHOTO, "SPLIT/_annotations.coco.json": coco(["1.jpg", "2.jpg"], ROBOFLOW)}
        ),
        TWO,
        PETS,
        IDS,
    ),
    "roboflow-yolo": Layout(
        each("train valid", {"SPLIT/images/{}.jpg": PHOTO, "SPLIT/labels/{}.txt": yolo_lines(0, 1)})
        | {
            "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
            "nc: 2\nnames: ['cat', 'dog']"
        },
        TWO,
        PETS,
        IDS,
    ),
    "ultralytics": Layout(
        each("train val", {"images/SPLIT/{}.jpg": PHOTO, "labels/SPLIT/{}.txt": yolo_lines(0, 1)})
        | {
            "pets.yaml": "path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:\n"
            "names:\n  0: cat\n  1: dog"
        },
        TWO,
        PETS,
        IDS,
    ),
    "cvat-yolo": Layout(
        {
            "images/train/{}.jpg": PHOTO,
            "labels/train/{}.txt": yolo_lines(0, 1),
            "train.txt": "data/images/train/1.jpg\ndata/images/train/2.jpg\n",
            "data.yaml": "names:\n  0: cat\n  1: dog\npath: .\ntrain: train.txt\n",
        },
        ONE,
        PETS,
        IDS,
    ),
    "label-studio-yolo": Layout(
        {
            "images/{}.jpg": PHOTO,
            "labels/{}.txt": yolo_lines(0, 1),
            "classes.txt": "cat\ndog\n",
            "notes.json": {"categories": []},
        },
        ONE,
        PETS,
        IDS,
    ),
    "cvat-coco": Layout(
        {"images/default/{}.jpg": PHOTO, "annotations/instances_default.json": coco(["1.jpg", "2.jpg"])}, ONE, PETS, IDS
    ),
    "cvat-coco-subsets": Layout(
        each(
            "Train Validation",
            {"images/SPLIT/{}.jpg": PHOTO, "annotations/instances_SPLIT.json": coco(["1.jpg", "2.jpg"])},
        ),
        TWO,
        PETS,
        IDS,
    ),
    "coco": Layout(
        each(
            "train2017 val2017",
            {
                "SPLIT/{}.jpg": PHOTO,
                "annotations/instances_SPLIT.json": coco(["1.jpg", "2.jpg"]),
                "annotations/captions_SPLIT.json": {"images": [], "annotations": []},
            },
        ),
        TWO,
        PETS,
        IDS,
    ),
    "cvat-masks": Layout(
        {
            "JPEGImages/{}.jpg": PHOTO,
            "SegmentationClass/{}.png": COLOURS,
            "SegmentationObject/{}.png": marked(BLACK, (128, 0, 0), (0, 128, 0)),
            "ImageSets/Segmentation/default.txt": "1\n2\n",
            "labelmap.txt": LABELMAP,
        },
        ONE,
        PETS,
        IDS,
    ),
    "cvat-camvid": Layout(
        {
            "default/{}.jpg": PHOTO,
            "defaultannot/{}.png": COLOURS,
            "default.txt": "/default/1.jpg defaultannot/1.png\n",
            "label_colors.txt": "0 0 0 background\n255 0 0 cat\n0 255 0 dog\n",
        },
        ONE,
        PETS,
        IDS,
    ),
    "cvat-cityscapes": Layout(
        {
            "imgsFine/leftImg8bit/default/{}_leftImg8bit.png": PHOTO,
            "gtFine/default/{}_gtFine_labelIds.png": IDS,
            "gtFine/default/{}_gtFine_color.png": COLOURS,
            "label_color.txt": "0 0 0 background\n255 0 0 cat\n0 255 0 dog\n",
        },
        ONE,
        PETS,
        IDS,
    ),
    "cityscapes": Layout(
        each(
            "train val test",
            {
                "leftImg8bit/SPLIT/ulm/ulm_00000{}_000019_leftImg8bit.png": PHOTO,
                "gtFine/SPLIT/ulm/ulm_00000{}_000019_gtFine_labelIds.png": marked(7, 24, 26),
                "gtFine/SPLIT/ulm/ulm_00000{}_000019_gtFine_instanceIds.png": marked(7, 24000, 26001, dtype=np.uint16),
                "gtFine/SPLIT/ulm/ulm_00000{}_000019_gtFine_color.png": COLOURS,
                "gtFine/SPLIT/ulm/ulm_00000{}_000019_gtFine_polygons.json": {"objects": []},
            },
        ),
        TWO,
        {7: "road", 24: "person", 26: "car"},
        marked(7, 24, 26),
    ),
    "voc": Layout(
        {
            f"VOCdevkit/VOC2012/{name}": content
            for name, content in {
                **each(
                    "t v",
                    {"JPEGImages/SPLIT{}.jpg": PHOTO, "SegmentationClass/SPLIT{}.png": with_palette(marked(0, 8, 255))},
                ),
                "JPEGImages/boxes-only.jpg": PHOTO,
                "Annotations/t1.xml": "<annotation><bndbox/></annotation>",
                "ImageSets/Segmentation/train.txt": "t1\nt2\n",
                "ImageSets/Segmentation/val.txt": "v1\nv2\n",
                "ImageSets/Segmentation/trainval.txt": "t1\nt2\nv1\nv2\n",
            }.items()
        },
        TWO,
        {0: "background", 8: "cat"},
        marked(0, 8, -1, dtype=int),
    ),
    "labelme": Layout(
        {"{}.jpg": PHOTO, "{}.json": labelme("cat", "dog"), "labels.txt": "__ignore__\n_background_\ncat\ndog\n"},
        ONE,
        PETS,
        IDS,
    ),
    "labelme2voc": Layout(
        {
            "JPEGImages/{}.jpg": PHOTO,
            "SegmentationClass/{}.npy": b"",
            "SegmentationClassPNG/{}.png": with_palette(IDS),
            "SegmentationClassVisualization/{}.jpg": PHOTO,
            "class_names.txt": "_background_\ncat\ndog",
        },
        ONE,
        PETS | {0: "_background_"},
        IDS,
    ),
    "ade20k": Layout(
        each("training validation", {"images/SPLIT/ADE_SPLIT_{}.jpg": PHOTO, "annotations/SPLIT/ADE_SPLIT_{}.png": IDS})
        | {
            "objectInfo150.txt": "Idx\tRatio\tTrain\tVal\tName\n1\t0.15\t11664\t1172\twall\n"
            "2\t0.10\t6046\t612\tbuilding, edifice\n"
        },
        TWO,
        {0: "background", 1: "wall", 2: "building, edifice"},
        IDS,
    ),
    "mmsegmentation": Layout(
        each("train val", {"img_dir/SPLIT/{}.jpg": PHOTO, "ann_dir/SPLIT/{}.png": IDS}), TWO, UNNAMED, IDS
    ),
    "oxford-pets": Layout(
        {
            "images/Abyssinian_{}.jpg": PHOTO,
            "images/Abyssinian_1.mat": b"",
            "annotations/trimaps/Abyssinian_{}.png": marked(2, 1, 3),
            "annotations/trimaps/._Abyssinian_{}.png": b"",
            "annotations/xmls/Abyssinian_1.xml": "<annotation><bndbox/></annotation>",
            "annotations/list.txt": "Abyssinian_1 1 1 1\n",
        },
        ONE,
        {1: "object", 2: "background"},
        marked(2, 1, -1, dtype=int),
    ),
    "camvid": Layout(each("train val test", {"SPLIT/{}.png": PHOTO, "SPLITannot/{}.png": IDS}), THREE, UNNAMED, IDS),
    "camvid-in-colour": Layout(
        each("train val", {"SPLIT/0001TP_{}.png": PHOTO, "SPLIT_labels/0001TP_{}_L.png": COLOURS})
        | {"class_dict.csv": "name,r,g,b\nVoid,0,0,0\nCar,255,0,0\nTree, 0, 255, 0\n"},
        TWO,
        {0: "Void", 1: "Car", 2: "Tree"},
        IDS,
        ("pairing",),
    ),
    "carvana": Layout(
        {
            "train/car_0{}.jpg": PHOTO,
            "train_masks/car_0{}_mask.gif": WHITE,
            "test/x.jpg": PHOTO,
            "train_masks.csv": "img,rle_mask",
        }
    ),
    "carvana-unzipped": Layout({"train/train/car_0{}.jpg": PHOTO, "train_masks/train_masks/car_0{}_mask.gif": WHITE}),
    "tgs-salt": Layout(
        {
            "train/images/{}.png": PHOTO,
            "train/masks/{}.png": BINARY.astype(np.uint16) * 65535,
            "test/images/3.png": PHOTO,
        }
    ),
    "data-science-bowl": Layout(
        {"stage1_train/f{}/images/f{}.png": PHOTO, "stage1_test/e/images/e.png": PHOTO}
        | {f"stage1_train/f{{}}/masks/{number}e{number}.png": np.uint8(number == IDS) * 255 for number in (1, 2)}
    ),
    "lgg-mri": Layout(
        each("CS_4941 DU_5849", {"kaggle_3m/SPLIT/SPLIT_{}.tif": PHOTO, "kaggle_3m/SPLIT/SPLIT_{}_mask.tif": WHITE}),
        {"train": 4},
    ),
    "breast-ultrasound": Layout(
        {
            "benign/benign (1).png": PHOTO,
            "benign/benign (1)_mask.png": IDS == 1,
            "benign/benign (1)_mask_1.png": IDS == 2,
        }
        | {"malignant/malignant (1).png": PHOTO, "malignant/malignant (1)_mask.png": IDS > 0},
        warnings=("numbered-files",),
    ),
    "kvasir": Layout(
        {
            "Kvasir-SEG/images/{}.jpg": PHOTO,
            "Kvasir-SEG/masks/{}.jpg": np.dstack([WHITE] * 3),
            "Kvasir-SEG/kavsir_bboxes.json": {},
        },
        warnings=("blurred-masks",),
    ),
    "cvc-clinicdb": Layout({"Original/{}.tif": PHOTO, "Ground Truth/{}.tif": WHITE}),
    "isic": Layout(
        each(
            "Training Validation",
            {
                "ISIC2018_Task1-2_SPLIT_Input/ISIC_000{}.jpg": PHOTO,
                "ISIC2018_Task1_SPLIT_GroundTruth/ISIC_000{}_segmentation.png": WHITE,
            },
        ),
        TWO,
    ),
    "glas": Layout({"train_{}.bmp": PHOTO, "train_{}_anno.bmp": BINARY}),
    "cellpose": Layout(
        each("train test", {"SPLIT/00{}_img.png": PHOTO, "SPLIT/00{}_masks.png": BINARY}), ONE | {"test": 2}
    ),
    "penn-fudan": Layout(
        {"PNGImages/Fudan{}.png": PHOTO, "PedMasks/Fudan{}_mask.png": IDS, "Annotation/Fudan{}.txt": "# PASCAL"}
    ),
    "davis": Layout(
        {"JPEGImages/480p/bear/0000{}.jpg": PHOTO, "Annotations/480p/bear/0000{}.png": with_palette(BINARY)}
    ),
    "deepglobe": Layout(
        {
            "train/10{}_sat.jpg": PHOTO,
            "train/10{}_mask.png": COLOURS,
            "valid/20{}_sat.jpg": PHOTO,
            "test/30{}_sat.jpg": PHOTO,
            "class_dict.csv": "name,r,g,b\nurban_land,255,0,0\nforest_land,0,255,0\nunknown,0,0,0\n",
        },
        ONE,
        {0: "urban_land", 1: "forest_land", 2: "unknown"},
        marked(2, 0, 1),
        ("unlabelled-split",),
    ),
    "massachusetts": Layout(
        each("train val", {"tiff/SPLIT/22{}_15.tiff": PHOTO, "tiff/SPLIT_labels/22{}_15.tif": np.dstack([WHITE] * 3)})
        | {"label_class_dict.csv": "name,r,g,b\nbackground,0,0,0\nroad,255,255,255\n"},
        TWO,
        {0: "background", 1: "road"},
    ),
    "inria": Layout(
        {"train/images/austin{}.tif": PHOTO, "train/gt/austin{}.tif": WHITE, "test/images/sfo1.tif": PHOTO}
    ),
    "loveda": Layout(
        each("Train/Rural Train/Urban Val/Rural", {"SPLIT/images_png/{}.png": PHOTO, "SPLIT/masks_png/{}.png": IDS}),
        {"train": 4, "val": 2},
        UNNAMED,
        IDS,
    ),
    "dubai-tiles": Layout(
        each(
            "1 2",
            {
                "Tile SPLIT/images/image_part_00{}.jpg": PHOTO,
                "Tile SPLIT/masks/image_part_00{}.png": marked(BLACK, GREEN, RED),
            },
        ),
        {"train": 4},
        {0: "background", 1: "#00ff00", 2: "#ff0000"},
        IDS,
    ),
    "potsdam": Layout(
        {"2_Ortho_RGB/top_potsdam_2_1{}_RGB.tif": PHOTO, "5_Labels_all/top_potsdam_2_1{}_label.tif": WHITE}
    ),
    "drone": Layout(
        {"original_images/00{}.jpg": PHOTO, "label_images_semantic/00{}.png": IDS}
        | {"class_dict_seg.csv": "name, r, g, b\nunlabeled, 0, 0, 0\npaved-area, 128, 64, 128\ndirt, 130, 76, 0\n"},
        ONE,
        {0: "unlabeled", 1: "paved-area", 2: "dirt"},
        IDS,
    ),
    "suim": Layout(
        each(
            "train_val TEST", {"SPLIT/images/d_r_{}_.jpg": PHOTO, "SPLIT/masks/d_r_{}_.bmp": marked(BLACK, GREEN, RED)}
        ),
        ONE | {"test": 2},
        {0: "background", 1: "#00ff00", 2: "#ff0000"},
        IDS,
    ),
    "decathlon": Layout(
        {
            "imagesTr/liver_{}.nii.gz": volume,
            "imagesTr/._liver_1.nii.gz": b"",
            "labelsTr/liver_{}.nii.gz": np.stack([IDS] * 2),
            "imagesTs/liver_3.nii.gz": volume,
            "dataset.json": {"labels": {"0": "background", "1": "liver", "2": "cancer"}},
        },
        {"train": 4},
        {0: "background", 1: "liver", 2: "cancer"},
        IDS,
    ),
    "nnunet-2d": Layout(
        {
            "imagesTr/img-{}_0000.png": PHOTO,
            "labelsTr/img-{}.png": BINARY,
            "dataset.json": {"labels": {"background": 0, "road": 1}, "file_ending": ".png"},
        },
        classes={0: "background", 1: "road"},
    ),
    "lits": Layout({"volume-{}.nii": volume, "segmentation-{}.nii": np.stack([IDS] * 2)}, {"train": 4}, UNNAMED, IDS),
    "kits": Layout(
        {"case_0000{}/imaging.nii.gz": volume, "case_0000{}/segmentation.nii.gz": np.stack([IDS] * 2)},
        {"train": 4},
        UNNAMED,
        IDS,
    ),
    "brats": Layout(
        each("flair t1 t1ce t2", {"BraTS_00{}/BraTS_00{}_SPLIT.nii.gz": volume})
        | {"BraTS_00{}/BraTS_00{}_seg.nii.gz": np.stack([IDS] * 2)},
        {"train": 4},
        UNNAMED,
        IDS,
        ("channels",),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_published_layout_is_read_with_no_option(tmp_path, name):
    layout = LAYOUTS[name]
    dataset, warnings = checked(write(tmp_path, layout.files))
    assert (sizes(dataset), names(dataset)) == (layout.splits, layout.classes)
    assert_labels(dataset, layout.labels)
    assert sorted(warnings) == sorted(layout.warnings), warnings


@pytest.mark.parametrize(
    "name",
    [
        "roboflow-yolo",
        "roboflow-masks",
        "cvat-masks",
        "cityscapes",
        "labelme",
        "oxford-pets",
        "data-science-bowl",
        "decathlon",
        "breast-ultrasound",
    ],
)
def test_finetune_finds_as_many_objects_as_the_check_counts(tmp_path, name):
    splits, dataset = for_finetune(write(tmp_path, LAYOUTS[name].files))[0], opened(tmp_path)
    assert splits.counts()["objects"] == sum(one.counts.objects for one in slices_of(dataset.train + dataset.val)) > 0
    first = splits.train[0]
    drawn = np.stack(list(first.masks())).max(axis=0) == 1
    assert np.array_equal(drawn, IDS == 1 if name == "oxford-pets" else IDS > 0)
    assert first.read_rgb().shape == (*IDS.shape, 3)


DISC = np.pad(np.full((40, 56), 255, np.uint8), 4)
DRIVE = {
    "training/images/2{}_training.tif": PHOTO,
    "training/1st_manual/2{}_manual1.gif": WHITE,
    "training/mask/2{}_training_mask.gif": DISC,
    "test/images/0{}_test.tif": PHOTO,
    "test/mask/0{}_test_mask.gif": DISC,
}
CWFID = {
    "images/00{}_image.png": PHOTO,
    "annotations/00{}_annotation.png": COLOURS,
    "annotations/00{}_annotation.yaml": "annotation: []",
    "masks/00{}_mask.png": 255 - WHITE,
}
RIVALS = {
    "drive": (DRIVE, "training/1st_manual", "mask/", BINARY),
    "cwfid": (CWFID, "annotations", "masks/", marked(0, 2, 1)),
    "lungs": (
        {"CXR_png/{}.png": PHOTO, "ManualMask/leftMask/{}.png": WHITE, "ManualMask/rightMask/{}.png": DISC},
        "ManualMask/leftMask",
        "rightMask/",
        BINARY,
    ),
    "two-raters": (
        {"train/{}.png": PHOTO, "train_masks/{}.png": WHITE, "train_labels/{}.png": DISC},
        "train_masks",
        "train_labels/",
        BINARY,
    ),
    "by-split": (
        each("train val", {"images/SPLIT/{}.png": PHOTO, "masks/SPLIT/{}.png": WHITE, "expert/SPLIT/{}.png": DISC}),
        "masks",
        "expert/",
        BINARY,
    ),
    "voc-and-masks": (
        {"JPEGImages/{}.jpg": PHOTO, "SegmentationClassAug/{}.png": WHITE, "masks/{}.png": DISC},
        "SegmentationClassAug",
        "masks/",
        BINARY,
    ),
}


@pytest.mark.parametrize("name", RIVALS)
def test_two_folders_that_could_be_the_labels_are_both_named_and_masks_decides(tmp_path, name):
    files, wanted, other, labels = RIVALS[name]
    message = refusal(write(tmp_path, files))
    assert wanted.rpartition("/")[2] + "/" in message and other in message and "masks=" in message
    assert_labels(opened(tmp_path, masks=tmp_path / wanted), labels)


def test_a_test_split_does_not_fall_back_on_the_folder_that_was_not_chosen(tmp_path):
    dataset = opened(write(tmp_path, DRIVE), masks=tmp_path / "training/1st_manual")
    assert sizes(dataset) == ONE


UNREADABLE = {
    "YOLO boxes": {"images/{}.jpg": PHOTO, "labels/{}.txt": "0 0.5 0.5 0.2 0.2\n"},
    "YOLO keypoints": {
        "images/train/{}.jpg": PHOTO,
        "labels/train/{}.txt": "0 " + "0.5 " * 10,
        "data.yaml": "train: images/train\nkpt_shape: [2, 3]\nnames: [a]",
    },
    "VOC boxes": {"JPEGImages/{}.jpg": PHOTO, "Annotations/{}.xml": "<annotation><bndbox/></annotation>"},
    "CVAT's": {"images/{}.jpg": PHOTO, "annotations.xml": "<annotations><image><polygon/></image></annotations>"},
    "COCO boxes": {"1.jpg": PHOTO, "coco.json": {"images": [], "annotations": [{"bbox": [1, 1, 2, 2]}]}},
    "COCO panoptic": {"1.jpg": PHOTO, "panoptic.json": {"images": [], "annotations": [{"segments_info": [1]}]}},
    "run lengths": {"train_images/{}.jpg": PHOTO, "train.csv": "ImageId,ClassId,EncodedPixels\n"},
    "VIA": {"{}.jpg": PHOTO, "via_region_data.json": {"1.jpg9": {"regions": [{"shape_attributes": {}}]}}},
    "Label Studio": {"images/{}.jpg": PHOTO, "project.json": [{"annotations": [{"result": [{"from_name": "tag"}]}]}]},
    "Supervisely": {
        "ds/img/{}.jpg": PHOTO,
        "ds/ann/{}.jpg.json": {"objects": [{"classTitle": "a"}]},
        "meta.json": {"classes": []},
    },
    "GeoJSON": {"images/{}.tif": PHOTO, "labels/{}.geojson": {"type": "FeatureCollection"}},
    "DICOM": {"images/{}.dcm": b"", "masks/{}.png": WHITE},
    "NumPy": {"images/{}.png": PHOTO, "masks/{}.npy": b""},
    "NRRD": {"imagesTr/a_0000.nrrd": b"", "labelsTr/a.nrrd": b""},
    "an archive": {"data.zip": b""},
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_known_format_that_cannot_be_read_is_named(tmp_path_factory, name):
    assert name in refusal(write(tmp_path_factory.mktemp("data"), UNREADABLE[name]))
