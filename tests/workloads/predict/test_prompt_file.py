import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtui.errors import InputError
from segtui.workloads.predict.prompt_file import PromptFile, Shown

IMAGES = {"a.jpg", "sub/é b.png", "one/x.png", "two/x.png"}
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "sub/é b.png"}],
    "categories": [{"id": 9, "name": "cat"}, {"id": 4, "name": "dog"}],
    "annotations": [
        {"image_id": 1, "category_id": 9, "bbox": [1.5, 2, 28.5, 38]},
        {"image_id": 1, "category_id": 9, "bbox": [0, 0, 9, 9], "iscrowd": 1},
        {"image_id": 2, "category_id": 4, "bbox": [0, 0, 8, 9]},
    ],
}
FORMS = {
    "plain": "image,class,left,top,right,bottom\na.jpg,cat,1.5,2,30,40\nsub/é b.png,dog,0,0,8,9\n",
    "spreadsheet": 'File Name;Label;X_min;Y_min;X_max;Y_max;\n"A.JPG";cat;1,5;2;30;40;\n;;;;;;\n'
    "sub\\é b.png;dog;0;0;8;9;",
    "exported": "# boxes\nfilename\twidth\tclass\txmin\tymin\txmax\tymax\n"
    "/data/a.jpg\t64\tcat\t1.5\t2\t30\t40\ne\u0301 b\t64\tdog\t0\t0\t8\t9\n",
    "table": json.dumps(
        {
            "./a.jpg": {"Boxes": [1.5, 2, 30, 40], "classes": "cat"},
            "é b.png": {"boxes": [[0, 0, 8, 9]], "classes": ["dog"]},
        }
    ),
    "coco": json.dumps(COCO),
}


def read(folder, text, encoding="utf-8"):
    (folder / "prompts").write_bytes(text.encode(encoding))
    return PromptFile(folder / "prompts", IMAGES)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_gives_the_same_prompts(tmp_path, form, encoding):
    found = read(tmp_path, FORMS[form].replace("\n", "\r\n"), encoding)
    assert found.objects == {"a.jpg": [Shown(1, [], (1.5, 2, 30, 40))], "sub/é b.png": [Shown(2, [], (0, 0, 8, 9))]}
    assert [one.name for one in found.classes] == ["background", "cat", "dog"]


def test_points_stand_alone_or_beside_a_box(tmp_path):
    rows = read(tmp_path, "image,x,y,left,top,right,bottom\na.jpg,3,4\na.jpg,5,6,0,0,9,9").objects["a.jpg"]
    assert rows == [Shown(1, [(3, 4, 1)], None), Shown(1, [(5, 6, 1)], (0, 0, 9, 9))]
    several = read(tmp_path, '{"a.jpg": {"points": [[[3, 4], [8, 8, 0]]]}}').objects["a.jpg"]
    assert several == [Shown(1, [(3, 4, 1), (8, 8, 0)], None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no boxes or points"),
        ("image,x,y,width,height\na.jpg,1,2,3,4", "has the heading"),
        ("image,left,top,right,bottom\n\na.jpg,10,10,5,5", "line 3: the box .* is empty"),
        ("image,x,y\na.jpg,1,two", "line 2: .* is not a point"),
        ('sep=,\nimage,x,y\na.jpg,"1,310",2', "line 3: .* is not a point"),
        ("image,x,y\na.jpg,1,5,2,5", "line 2 has more cells"),
        ("image,x,y\nx.png,1,2", "could be (one|two)/x.png or"),
        ("image,x,y\ntrain/a.jpg,1,2\nval/a.jpg,1,2", 'both "train/a.jpg" and "val/a.jpg"'),
        ("image,x,y\nother/é b.png,1,2", "names none of the images"),
        ('{"a.jpg": {"box": [1, 2, 3, 4]}}', 'unknown key "box"'),
        ('{"a.jpg": {"points": [[1, 2], [3, 4]], "classes": ["cat"]}}', "2 objects, but 1 classes"),
        ('{"a.jpg": {"points": [[1, 2]],}}', "line 1, column"),
        ('{"annotations": [{"bbox": [1, 2, 3, 4]}]}', "neither a whole COCO file"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


keys = st.sampled_from(["a.jpg", "boxes", "points", "classes", "images", "annotations", "bbox", "id"])
values = st.recursive(
    st.none() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@given(values.map(json.dumps) | st.text('a.jpg,;"\n1-\0').map("image,x,y\n".__add__))
def test_any_text_gives_prompts_or_a_clear_error(tmp_path, text):
    try:
        assert set(read(tmp_path, text).objects) == {"a.jpg"}
    except InputError as error:
        assert "prompts" in error.message
