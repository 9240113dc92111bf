"""The folder of labels: what others read in it, and what it keeps safe."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from benchmarks.label_kills import trial
from segtui.data.classes import IGNORE
from segtui.data.formats.label_folder.stored import CLASS, NUMBER, Maker, Stored
from segtui.data.rasters import open_raster
from segtui.errors import InputError
from segtui.labelling.sheet import ChangedMeanwhile
from segtui.labelling.stroke import Stroke
from segtui.labelling.tools import Draft
from segtui.review.planes import planes_through
from tests import scans
from tests.labelling.desk import NAMES, editing, paint, read_back, session_of
from tests.predictions import files_in, ids_in, save_scene


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(["a.jpg", "sub/é b.png"]):
        save_scene(tmp_path / "photos" / name, seed)
    return tmp_path / "photos"


@pytest.fixture
def labels(tmp_path):
    return tmp_path / "labels"


def test_strokes_make_a_plain_dataset_in_which_the_rest_is_unlabelled(photos, labels):
    session = session_of(photos, labels)
    with editing(session, 1) as (sheet, plane):
        paint(session, sheet, plane, 0, (5, 5), (5, 20))
        paint(session, sheet, plane, 2, (30, 40))
    assert (labels / "images/sub/é b.png").read_bytes() == (photos / "sub/é b.png").read_bytes()
    mask, makers = (ids_in(labels / kind / "sub/é b.png") for kind in ("masks", "provenance"))
    assert (mask[5, 10], mask[30, 40], mask[20, 20]) == (0, 2, 255)
    assert np.array_equal(makers, (mask != 255) * Maker.DRAWN)
    dataset, read = read_back(labels)
    assert tuple(one.name for one in dataset.classes) == NAMES
    assert np.array_equal(read["sub/é b"][0], np.where(mask == 255, IGNORE, mask.astype(int))) and len(read) == 1


def test_a_stroke_of_the_background_alone_is_not_taken_for_a_black_and_white_mask(photos, labels):
    session = session_of(photos, labels)
    with editing(session) as (sheet, plane):
        paint(session, sheet, plane, 0, (5, 5))
    assert set(np.unique(read_back(labels)[1]["a"])) == {IGNORE, 0}


def test_mending_starts_from_the_dataset_s_labels_and_leaves_those_alone(tmp_path, labels):
    numbers = np.zeros((48, 72), np.uint8)
    for number in range(1, 9):
        numbers[4:12, 8 * number : 8 * number + 6] = number
    for name in "abc":
        save_scene(tmp_path / f"cells/images/{name}.png", ord(name))
        (tmp_path / "cells/masks").mkdir(exist_ok=True)
        Image.fromarray(numbers).save(tmp_path / f"cells/masks/{name}.png")
    save_scene(tmp_path / "cells/images/new.png")
    before, session = files_in(tmp_path / "cells"), session_of(tmp_path / "cells", labels, mask_values="objects")
    assert [item.name for item in session.next_items()] == ["new", "a", "c", "b"]
    with editing(session) as (sheet, plane):
        draft = Draft(sheet.cut(plane), session.scheme)
        draft.merge(Stroke(((8, 10), (8, 18))))
        sheet.change(plane, draft.cells)
    assert files_in(tmp_path / "cells") == before
    assert set(np.unique(ids_in(labels / "provenance/a.png"))) == {Maker.ORIGINAL, Maker.CHOSEN}
    dataset, _ = read_back(tmp_path / "cells", more_data=[labels], skip_unlabelled=True, mask_values="objects")
    assert {case.name: len(case.slices[0].read_instances()) for case in dataset.cases} == {"a": 7, "b": 8, "c": 8}


def test_undo_and_redo_reach_the_disk_and_outlast_leaving_the_image(photos, labels):
    session = session_of(photos, labels)
    with editing(session) as (sheet, plane):
        paint(session, sheet, plane, 1, (5, 5))
        paint(session, sheet, plane, 2, (5, 5), (9, 9))
    with editing(session) as (sheet, _):
        assert sheet.undo()
    assert set(np.unique(ids_in(labels / "masks/a.png"))) == {1, 255}
    with editing(session) as (sheet, _):
        assert sheet.undo() and not sheet.undo()
    with pytest.raises(InputError, match="Nothing is labelled"):
        read_back(labels)
    with editing(session) as (sheet, _):
        assert sheet.undo(redo=True) and sheet.undo(redo=True)
    assert ids_in(labels / "masks/a.png")[5, 5] == 2


def test_two_people_share_a_folder_but_never_overwrite_each_other(photos, labels):
    one, other = session_of(photos, labels), session_of(photos, labels)
    with editing(other) as (late, plane):
        with editing(one) as (first, _), editing(other, 1) as (elsewhere, _):
            paint(one, first, plane, 1, (5, 5))
            paint(other, elsewhere, plane, 2, (5, 5))
            with pytest.raises(InputError, match="is labelling a"):
                paint(other, late, plane, 2, (5, 5))
        with pytest.raises(ChangedMeanwhile):
            paint(other, late, plane, 2, (9, 9))
    with editing(other) as (again, _):
        paint(other, again, plane, 2, (9, 9))
    assert ids_in(labels / "masks/a.png")[[5, 9], [5, 9]].tolist() == [1, 2]
    assert [one.folder.add_class("leaf"), other.folder.add_class("stem")] == [3, 4]
    with pytest.raises(InputError, match='a class "leaf" already'):
        other.folder.add_class(" Leaf")


def test_a_mask_that_another_program_saves_meanwhile_is_kept_with_the_edit_on_it(photos, labels):
    session = session_of(photos, labels)
    with editing(session) as (sheet, plane):
        paint(session, sheet, plane, 1, (5, 5))
        sheet._writer.submit(int).result()
        Image.fromarray(np.full((48, 72), 2, np.uint8)).save(labels / "masks/a.png")
        paint(session, sheet, plane, 0, (30, 30))
    assert read_back(labels)[1]["a"][0][[5, 30], [5, 30]].tolist() == [2, 0]


def test_another_image_of_the_same_name_gets_labels_of_its_own(photos, labels, tmp_path):
    save_scene(tmp_path / "more/a.jpg", 7)
    shutil.copytree(photos, tmp_path / "moved")
    for data, class_id in ((photos, 1), (tmp_path / "more", 2), (tmp_path / "moved", 0)):
        session = session_of(data, labels)
        with editing(session) as (sheet, plane):
            paint(session, sheet, plane, class_id, (5, 5 + 9 * class_id))
    assert {name: set(np.unique(one)) - {IGNORE} for name, one in read_back(labels)[1].items()} == {
        "a": {0, 1},
        "a~2": {2},
    }


def test_edits_that_the_masks_lack_are_read_and_later_written(photos, labels, monkeypatch):
    session = session_of(photos, labels)
    with monkeypatch.context() as full_disk:
        full_disk.setattr(Stored, "write", lambda *_: open("/dev/full", "wb", 0).write(b"x"))  # noqa: PTH123, SIM115
        with editing(session) as (sheet, plane):
            paint(session, sheet, plane, 1, (5, 5))
        assert isinstance(sheet.trouble, OSError) and not (labels / "masks").exists()
    assert read_back(labels)[1]["a"][0, 5, 5] == 1
    session_of(photos, labels)
    assert ids_in(labels / "masks/a.png")[5, 5] == 1 and not list(labels.rglob("*.edit"))


def test_kills_of_the_real_screen_lose_no_saved_stroke(tmp_path):
    counts = trial(tmp_path, kills=3)
    assert counts["strokes"] >= 3 and counts["lost"] == 0


@pytest.mark.parametrize("name", ["ct.nii.gz", "ct.nrrd", "ct.mhd", "series", "stack.tif"])
def test_a_volume_is_labelled_in_the_plane_in_view_and_saved_on_its_own_grid(name, tmp_path, labels):
    path = tmp_path / "scans" / name
    path.parent.mkdir()
    tifffile.imwrite(path, scans.voxels(), photometric="minisblack") if "tif" in name else scans.save(
        path, scans.voxels()
    )
    session, expected = session_of(path.parent, labels), np.full(scans.SHAPE, IGNORE)
    with editing(session) as (sheet, _):
        for class_id, plane in enumerate(planes_through(session.open(session.collection.items[0]).entry)):
            paint(session, sheet, plane, class_id, (0, 1), (0, 2), radius=0.5)
            expected[plane.voxel((0, 1))] = expected[plane.voxel((0, 2))] = class_id
        assert np.array_equal(sheet.cells[CLASS], expected)
    dataset, read = read_back(labels)
    assert np.array_equal(*read.values(), expected)
    (mask,) = (labels / "masks").iterdir()
    assert dataset.cases[0].raster.grid_difference(open_raster(mask).onto(dataset.cases[0].raster)) is None
    assert np.array_equal(scans.whole(dataset.cases[0].raster), scans.voxels())


def test_an_object_goes_on_from_the_neighbouring_slice(tmp_path, labels):
    scans.save(tmp_path / "scans/ct.nii.gz", scans.voxels(), scans.AXIAL)
    session = session_of(tmp_path / "scans", labels, has_objects=True)
    with editing(session) as (sheet, plane):
        for position, top in ((1, 0), (2, 0), (2, 5)):
            draft = Draft(sheet.cut(plane.at(position)), session.scheme, None, sheet.highest_elsewhere())
            draft.outline(Stroke(((top, 1), (top, 5), (top + 2, 5), (top + 2, 1))), 1)
            sheet.change(plane.at(position), draft.cells)
        assert sorted(np.bincount(sheet.cells[NUMBER].ravel())[1:]) == [15, 30]


def test_a_frame_of_a_clip_is_saved_as_a_picture(test_data, labels):
    session = session_of(next((test_data / "awkward-clips").glob("rot*.mp4")), labels)
    with editing(session, 3) as (sheet, plane):
        paint(session, sheet, plane, 1, (5, 5))
    ((name, read),) = read_back(labels)[1].items()
    with editing(session_of(labels, labels)) as (sheet, _):
        assert sheet.stored.name == name
    assert name.endswith("/00003") and read.shape[1:] == plane.shape


def test_a_folder_of_other_files_and_damaged_labels_are_refused(photos, labels):
    with pytest.raises(InputError, match="did not write"):
        session_of(photos / "sub", photos)
    session = session_of(photos, labels)
    with editing(session) as (sheet, plane):
        paint(session, sheet, plane, 1, (5, 5))
    Image.fromarray(np.full((48, 72), 9, np.uint8)).save(labels / "masks/a.png")
    with pytest.raises(InputError, match="has the value 9"):
        read_back(labels)
    stored = json.loads((labels / "classes.json").read_text())
    (labels / "classes.json").write_text(json.dumps(stored | {"labels_format": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        read_back(labels)


@pytest.fixture
def cells(tmp_path):
    """Three images, each with the same two numbered objects."""
    numbers = np.zeros((48, 72), np.uint8)
    numbers[4:20, 4:20], numbers[4:20, 40:56] = 1, 2
    (tmp_path / "cells/masks").mkdir(parents=True)
    for name in "abc":
        save_scene(tmp_path / f"cells/images/{name}.png", ord(name))
        Image.fromarray(numbers).save(tmp_path / f"cells/masks/{name}.png")
    return tmp_path / "cells"


def test_strokes_made_without_sight_of_an_image_s_labels_lie_over_those(cells, labels):
    session, named = session_of(cells / "images", labels), {"mask_values": "objects", "classes": NAMES[:2]}
    with editing(session) as (sheet, plane):
        paint(session, sheet, plane, 0, (12, 48), radius=12)
        paint(session, sheet, plane, 2, (40, 10))
    dataset, read = read_back(cells, more_data=[labels], **named)
    assert read["a"][0][[10, 12, 40, 40], [10, 48, 10, 60]].tolist() == [1, 0, 2, 0]
    assert dataset.cases[0].pixels == {0: 48 * 72 - 261, 1: 256, 2: 5}
    assert len(dataset.cases[0].slices[0].read_instances()) == 1
    with editing(session_of(cells, labels, **named)) as (sheet, _):
        assert np.array_equal(sheet.cells[CLASS], read["a"])


def test_a_renamed_class_is_still_that_of_the_dataset(cells, labels):
    session = session_of(cells, labels, mask_values="objects")
    with editing(session) as (sheet, plane):
        paint(session, sheet, plane, 1, (40, 10))
    session.folder.rename_class(1, "nucleus")
    session.folder.add_class("dirt")
    with pytest.raises(InputError, match='was called "object"'):
        session.folder.add_class("object")
    again = session_of(cells, labels, mask_values="objects").scheme.classes
    for classes in (again, read_back(cells, more_data=[labels], mask_values="objects")[0].classes):
        assert [one.name for one in classes] == ["background", "nucleus", "dirt"]


def test_an_image_keeps_its_labels_under_another_name_and_a_damaged_one_gets_none(photos, labels, tmp_path):
    session = session_of(photos, labels)
    with editing(session) as (sheet, plane):
        paint(session, sheet, plane, 1, (5, 5))
    (tmp_path / "up/sub").mkdir(parents=True)
    shutil.copy(photos / "a.jpg", tmp_path / "up/sub/renamed.jpg")
    (tmp_path / "up/sub/torn.jpg").write_bytes((photos / "a.jpg").read_bytes()[:-300])
    moved = session_of(tmp_path / "up", labels)
    assert [item.name for item in moved.next_items()] == ["sub/torn"]
    with editing(moved) as (sheet, _):
        assert (sheet.stored.name, sheet.cells[CLASS, 0, 5, 5]) == ("a", 1)
    with pytest.raises(InputError, match="damaged"), editing(moved, 1):
        pass
