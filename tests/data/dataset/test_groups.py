from types import SimpleNamespace

import pytest

from segtui.data.dataset import hold_out
from segtui.data.dataset.groups import choose_grouping, group_of
from tests.data.made import PHOTO, WHITE, checked, opened, photo, refusal, write


def dataset_of(root, names, picture=PHOTO):
    return write(
        root, {f"{to}/{name}.png": content for name in names for to, content in (("images", picture), ("masks", WHITE))}
    )


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("patient0G_sliceN", 2),
        ("ct/sub-G_ses-N_T1w", 2),
        ("0G/t00N", 2),
        ("TCGA_CS_494G_19960909_N", 3),
        ("smithW_frame_N", 3),
        ("liverW [d=2,x=N,y=0,w=9,h=9]", 2),
        ("bearW/0000N", 5),
    ],
)
def test_names_that_share_a_patient_or_video_are_grouped(name, groups):
    names = [
        [name.replace("G", str(g)).replace("W", "abcde"[g]).replace("N", str(n)) for n in range(3)]
        for g in range(groups)
    ]
    grouping = choose_grouping([one for own in names for one in own], "auto")
    found = [{group_of(one, grouping) for one in own} for own in names]
    assert all(len(own) == 1 for own in found) and len(set.union(*found)) == groups


@pytest.mark.parametrize(
    "names",
    [
        [f"{breed}_{n}" for breed in ("pug", "beagle", "Bengal", "boxer") for n in range(3)],
        [f"{kind}/{kind} ({n})" for kind in ("benign", "malignant", "normal") for n in range(3)],
        [f"{kind}_patch_{n}" for kind in ("benign", "malignant") for n in range(3)],
        [f"{year}_00000{n}" for year in range(2007, 2012) for n in range(3)],
        [f"patient{n}" for n in range(9)],
        [f"video1_frame{n}" for n in range(9)],
    ],
)
def test_classes_years_and_a_lone_video_are_not_groups(names):
    assert choose_grouping(names, "auto") is None


@pytest.mark.parametrize(
    "picture", [PHOTO, lambda name: photo(name) * ("slice0" not in name)], ids=["", "blank slices"]
)
def test_no_patient_is_on_both_sides(tmp_path, picture, capsys):
    dataset = opened(dataset_of(tmp_path, [f"patient{p}_slice{z}" for p in range(5) for z in range(4)], picture))
    assert "5 groups" in capsys.readouterr().out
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
    assert len(hold_out(cases, 0.2, seed)[1]) == 2
