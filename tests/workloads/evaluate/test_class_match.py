import pytest

from segtui.data.classes import Class
from segtui.data.labels.class_match import match_classes
from segtui.errors import InputError


def classes(names):
    return [Class(number, name, (0, 0, 0)) for number, name in enumerate(names.split(",")) if name]


@pytest.mark.parametrize(
    "predicted, labelled, ids, note",
    [
        ("sky,Traffic_Light", "sky,traffic light", {0: 0, 1: 1}, ""),
        ("road,sky", "sky,road", {0: 1, 1: 0}, "by name"),
        ("sky,road", "sky,river", {0: 0}, ""),
        ("background,cat", "_background_,dog", {0: 0}, ""),
        ("background,crack", "background,object", {0: 0, 1: 1}, ""),
        ("background,object", "background,,crack", {0: 0, 1: 2}, ""),
        ("class 0,class 1,class 2", "class 0,class 1,class 2", {0: 0, 1: 1, 2: 2}, ""),
        ("sky,road,car", "class 0,class 1,class 2", {0: 0, 1: 1, 2: 2}, "by id alone"),
        ("background,road,car", "background,object", {0: 0}, ""),
        ("background,#0000fa,#00fa00", "background,#00fa00,#fa0000", {0: 0, 2: 1}, "by name"),
    ],
)
def test_classes_match_by_name_and_by_id_only_without_one(predicted, labelled, ids, note):
    match = match_classes(classes(predicted), classes(labelled), {})
    assert match.ids == ids and len(match.notes) == bool(note) and note in " ".join(match.notes)


def test_pairs_come_first_and_may_merge_classes():
    predicted, labelled = classes("person,rider,sky"), classes("sky,pedestrian")
    assert match_classes(predicted, labelled, {"person": "pedestrian", "1": "1"}).ids == {0: 1, 1: 1, 2: 0}
    with pytest.raises(InputError, match='Did you mean "person"'):
        match_classes(predicted, labelled, {"persn": "pedestrian"})
