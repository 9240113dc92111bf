import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.data.classes import Class
from segtui.data.formats.class_files import read_class_file, write_class_file
from segtui.errors import InputError
from tests.data.made import BLACK, GREEN, IDS, PHOTO, RED, assert_labels, checked, marked, names, opened, write

quick = settings(max_examples=100)

PLAIN = [(0, "sky", None), (1, "road sign", None)]
VALUES = [(0, "sky", None), (7, "road sign", None)]
COLOURS = [(0, "sky", (0, 0, 255)), (1, "road sign", (128, 64, 0))]


def rows(folder, name, content):
    return [(one.id, one.name, one.colour) for one in read_class_file(write(folder, {name: content}) / name).entries]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("classes.txt", "sky\nroad sign\n", PLAIN),
        ("classes.txt", "# ours\r\n sky \r\nroad sign\r\n\r\n".encode("utf-16"), PLAIN),
        ("classes.txt", "sky, road sign\n", PLAIN),
        ("classes.txt", '"sky"\n"road sign"\n', PLAIN),
        ("classes.txt", "\x1b[32msky\x1b[0m\nroad\xa0sign\n", PLAIN),
        ("labels.txt", "__ignore__\nsky\nroad sign", PLAIN),
        ("classes.txt", "grade 1\ngrade 2\n", [(0, "grade 1", None), (1, "grade 2", None)]),
        ("classes.txt", "0 sky\n7 road sign\n", VALUES),
        ("classes.txt", "0: sky\n7: road sign\n", VALUES),
        ("classes.txt", "sky=0\nroad sign=7\n", VALUES),
        ("_classes.csv", "Pixel Value, Class\n0, sky\n7, road sign", VALUES),
        ("classes.csv", '\ufeffsep=;\nOur classes;\nName;ID\n"sky";0\n;\nroad sign;7.0\n', VALUES),
        ("class_dict.csv", "name,r,g,b\nsky,0,0,255\nroad sign,128,64,0\n", COLOURS),
        ("class_dict.csv", "b,g,r,name\n255,0,0,sky\n0,64,128,road sign\n", COLOURS),
        ("classes.csv", "class,colour\nsky,#0000FF\nroad sign,#804000\n", COLOURS),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsky:0,0,255::\nroad sign:128,64,0:post,plate:\n", COLOURS),
        ("label_colors.txt", "0 0 255\tsky\n128 64 0\t\troad sign\n", COLOURS),
        ("classes.json", ["sky", "road sign"], PLAIN),
        ("id2label.json", {"0": "sky", "7": "road sign"}, VALUES),
        ("classes.json", {"sky": 0, "road sign": 7}, VALUES),
        ("classes.json", {"sky": [0, 0, 255], "road sign": "#804000"}, COLOURS),
        ("classes.json", {"classes": [{"Name": "sky", "ID": 0}, {"name": "road sign", "id": 7}]}, VALUES),
    ],
)
def test_class_files_as_tools_and_people_write_them(tmp_path, name, content, expected):
    assert rows(tmp_path, name, content) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("classes.txt", "sky\nroad\nSky\n", 'the name "sky" twice'),
        ("classes.csv", "id,name\n1,sky\n1,road\n", 'the value "1" twice'),
        ("classes.csv", "id,name\n0,sky\n1,car\nx,road\n", "line 4 is not understood"),
        ("class_dict.csv", "name,r,g,b\nsky,0,0,255\ncar,1,1,1\nroad,300,0,0\n", "line 4 is not understood"),
        ("_classes.csv", "Pixel Value\n0\n1\n", "line 1 is not understood"),
        ("classes.json", '["sky",]', "not valid JSON at line 1"),
        ("classes.json", '{"sky": 0, "road": 1, "sky": 2}', '"sky" twice'),
    ],
)
def test_a_faulty_class_file_says_where(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        rows(tmp_path, name, content)


def test_the_option_comes_before_the_file_and_a_second_file_is_listed(tmp_path):
    files = {"classes.txt": "a\nb\nc\n", "labels.txt": "x\ny\nz\n"}
    dataset = opened(write(tmp_path, {"images/{}.png": PHOTO, "masks/{}.png": IDS, **files}))
    assert list(names(dataset).values()) == ["a", "b", "c"]
    assert [(row["role"], row["path"].rpartition("/")[2]) for row in dataset.sources[2:]] == [
        ("index", "classes.txt"),
        ("passed over", "labels.txt"),
    ]
    assert list(names(opened(tmp_path, classes=["k", "l", "m"])).values()) == ["k", "l", "m"]


@pytest.mark.parametrize("files", [{"_classes.csv": "Pixel Value, Class"}, {"classes.json": [{"id": 0, "name": ""}]}])
def test_a_class_file_that_names_nothing_is_noticed(tmp_path, files):
    assert (
        "is not used"
        in checked(write(tmp_path, {"images/{}.png": PHOTO, "masks/{}.png": IDS, **files}))[1]["class-file"]
    )


words = st.from_regex(r"[a-zé]{4,8}( [a-z]{1,5})?", fullmatch=True)
tables = st.lists(
    st.tuples(st.integers(0, 999), words, st.tuples(*[st.integers(0, 255)] * 3)),
    min_size=1,
    max_size=5,
    unique_by=(lambda row: row[0], lambda row: row[1]),
)


@quick
@given(tables, st.sampled_from([",", ";", "\t", ", "]), st.permutations(range(5)), st.sampled_from(["utf-8", "utf-16"]))
def test_any_table_reads_back_in_any_dialect(tmp_path, table, delimiter, order, encoding):
    lines = [("id", "name", "r", "g", "b"), *((number, name, *colour) for number, name, colour in table)]
    text = "\r\n".join(delimiter.join(str(line[column]) for column in order) for line in lines)
    assert rows(tmp_path, "classes.csv", text.encode(encoding)) == table


@quick
@given(tables)
def test_our_own_file_reads_back(tmp_path, table):
    write_class_file(tmp_path / "classes.json", [Class(*row) for row in table])
    assert rows(tmp_path, "classes.json", json.loads((tmp_path / "classes.json").read_text())) == table


@quick
@given(
    st.lists(st.sampled_from([*'\n\n,;:#"[]{} \t-.', "name", "id", "r", "7", "300", "#ff0000", "sky"])),
    st.sampled_from(["txt", "csv", "json"]),
)
def test_any_text_gives_classes_or_a_clear_error(tmp_path, pieces, suffix):
    path = write(tmp_path, {f"classes.{suffix}": "".join(pieces)}) / f"classes.{suffix}"
    try:
        table = read_class_file(path)
    except InputError as error:
        assert path.name in error.message
    else:
        assert table is None or all(one.name.strip() and one.id >= 0 for one in table.entries)


@pytest.mark.parametrize(
    ("name", "document", "mask"),
    [
        ("mask_color_map.json", {"type": "rgb", "colors": {"cat": RED, "dog": GREEN}}, marked(BLACK, RED, GREEN)),
        ("mask_grayscale_map.json", {"type": "grayscale", "colors": {"cat": 1, "dog": 2}}, IDS),
    ],
)
def test_anylabelings_map_names_the_objects_and_leaves_black_for_the_background(tmp_path, name, document, mask):
    dataset = opened(write(tmp_path, {"images/a.png": PHOTO, "masks/a.png": mask, name: document}))
    assert names(dataset) == {0: "background", 1: "cat", 2: "dog"}
    assert_labels(dataset, IDS)
