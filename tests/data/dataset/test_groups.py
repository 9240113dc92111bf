import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from segtui.data.dataset import hold_out
from segtui.data.dataset.duplicates import make_thumbnail
from segtui.data.dataset.groups import choose_grouping, group_of
from tests.data.made import PHOTO, WHITE, checked, opened, photo, refusal, write


def dataset_of(root, names, picture=PHOTO):
    return write(
        root, {f"{to}/{name}.png": content for name in names for to, content in (("images", picture), ("masks", WHITE))}
    )


def thumbnails(scenes):
    """Each is its scene, with a little noise."""
    random = np.random.default_rng(0)
    return [make_thumbnail(photo(scene) + random.normal(0, 60, (48, 64, 3))) for scene in scenes]


def named(name):
    return [
        name.replace("G", str(g)).replace("W", "abc"[g]).replace("U", "ABC"[g]).replace("N", str(n))
        for g in range(3)
        for n in range(3)
    ]


def grouped(names, scenes):
    grouping = choose_grouping(names, thumbnails(scenes), "auto")
    return grouping and [len(list(own)) for _, own in itertools.groupby(group_of(name, grouping) for name in names)]


@pytest.mark.parametrize(
    "name",
    [
        "patient0G_sliceN",
        "ct/sub-G_ses-N_T1w",
        "P00G_visitN_slice0",
        "0G/t00N",
        "videoU_000N",
        "smithW_frame_N",
        "liverW [d=2,x=N,y=0]",
    ],
)
def test_names_that_say_patient_or_frame_are_grouped(name):
    assert grouped(named(name), range(9)) == [3, 3, 3]


@pytest.mark.parametrize(
    "name", ["bearW/0000N", "ClassG/N", "TCGA_CS_494G_N", "pugW_N", "tumourW_patchN", "200G_0000N"]
)
def test_another_shared_part_is_a_group_only_if_its_images_look_like_one_scene(name):
    assert grouped(named(name), range(9)) is None
    assert grouped(named(name), [0] * 9) is None
    assert grouped(named(name), "aaabbbccc") == [3, 3, 3]


@pytest.mark.parametrize("name", ["patientGN", "video1_frameGN"])
def test_lone_cases_and_a_lone_video_are_not_groups(name):
    assert grouped(named(name), range(9)) is None


@pytest.mark.parametrize(
    "picture", [PHOTO, lambda name: photo(name) * ("slice0" not in name)], ids=["", "blank slices"]
)
def test_no_patient_is_on_both_sides(tmp_path, picture):
    dataset, warnings = checked(
        dataset_of(tmp_path, [f"patient{p}_slice{z}" for p in range(5) for z in range(4)], picture)
    )
    assert "from 5 patients" in warnings["groups"]
    for seed in range(5):
        train, val = ({case.name[:8] for case in part} for part in hold_out(dataset.train, 0.2, seed))
        assert (len(train), len(val), train & val) == (4, 1, set())


def test_group_by_names_the_shared_part_or_turns_grouping_off(tmp_path):
    dataset_of(tmp_path, [f"patient{p}_{site}" for p in range(3) for site in ("north", "south")])
    assert opened(tmp_path, group_by="_(.*)").groups == ["north", "south"]
    assert len(opened(tmp_path, group_by="None").groups) == 6
    assert 'such as "patient0_south"' in refusal(tmp_path, group_by="north")
    assert "is one group" in checked(tmp_path, group_by="patient")[1]["untrainable"]
    with pytest.raises(ValueError, match="not a regular expression"):
        opened(tmp_path, group_by="(")


def test_a_patient_in_two_of_the_datasets_own_splits_is_named(tmp_path):
    dataset_of(tmp_path / "train", ["patient1_a", "patient2_a"])
    write(tmp_path / "val", {"images/patient2_b.png": PHOTO, "masks/patient2_b.png": WHITE})
    assert "patient2." in checked(tmp_path)[1]["shared-groups"]


@pytest.mark.parametrize("seed", range(6))
def test_a_group_that_is_most_of_the_data_is_trained_on(seed):
    cases = [SimpleNamespace(group=group) for group in "a" * 20 + "bbcc"]
    assert {"b", "c"} >= {case.group for case in hold_out(cases, 0.2, seed)[1]} != set()


@pytest.mark.parametrize("seed", range(6))
def test_small_groups_are_held_out_until_there_is_something_to_score(seed):
    cases = [SimpleNamespace(group=group) for group in "abc" + "d" * 20 + "e" * 20 + "f" * 20]
    assert 20 <= len(hold_out(cases, 0.2, seed)[1]) <= 23


def test_a_pattern_keeps_the_word_that_says_what_a_group_is(tmp_path):
    write(
        tmp_path, {f"patient{{}}_{view}{end}.png": one for view in "ab" for end, one in (("", PHOTO), ("_gt", WHITE))}
    )
    assert opened(tmp_path, images="patient{case}.png", masks="patient{case}_gt.png").groups == ["patient1", "patient2"]
