import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from segtui.errors import InputError
from segtui.inference.items.listing import locate
from segtui.inference.items.manifest import Entry, read_manifest
from segtui.workloads.segment.items import Clips
from segtui.workloads.segment.options import SegmentOptions

PATHS = ["a b.mp4", "sub/é.mp4"]
FORMS = {
    "list.json": json.dumps([{"path": path, "cap": [{"text": "a cat"}]} for path in PATHS], indent=1),
    "strings.json": json.dumps(PATHS, ensure_ascii=False),
    "lines.jsonl": "\n\n".join(json.dumps({"path": path}) for path in PATHS),
    "lines.json": "\n".join(json.dumps({"path": path, "points_path": None}) for path in PATHS),
    "untidy.JSON": '[{" Path ": " a b.mp4 ", "POINTS_PATH": ""}, {"PATH": ".\\\\sub\\\\é.mp4"}]',
    "plain.txt": '# clips\n  a b.mp4 \n\n"sub/é.mp4"\n',
    "pasted.json": f"// exported today\n```json\n{json.dumps(PATHS)}\n```\n",
    "commas.jsonl": "# clips\n" + "".join(json.dumps({"path": path}) + ",\n" for path in PATHS),
    "no-suffix": json.dumps(PATHS),
}


def read(folder, text, name="m.json"):
    (folder / name).write_text(text)
    return read_manifest(folder / name)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_gives_the_same_entries(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(FORMS[name].replace("\n", "\r\n").encode(encoding))
    assert read_manifest(tmp_path / name) == [Entry(path) for path in PATHS]


@pytest.mark.parametrize("key", ["points_path", "Points_Path", " points_path "])
def test_the_track_file_is_found_under_any_spelling_of_its_key(tmp_path, key):
    assert read(tmp_path, json.dumps([{"path": "a.mp4", key: " ./t\\a.npz"}])) == [Entry("a.mp4", "t/a.npz")]


def test_a_plain_list_may_start_with_a_bracket(tmp_path):
    assert read(tmp_path, "[2024] trip.mp4", "m.txt") == [Entry("[2024] trip.mp4")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"path": "a"}\n{"path": "b"}]', "line 3, column 1"),
        ("[]", "lists nothing"),
        ('[{"video": "a"}]', 'entry 1 has no "path"'),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=["comma", "empty", "key", "nesting"],
)
def test_a_manifest_that_is_no_use_says_why(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_bad_line_is_named_and_spoils_no_other(tmp_path):
    entries = read(tmp_path, '{"path": 7}\n{"path": "a"}\n{"path": "b', "m.jsonl")
    assert entries[1] == Entry("a")
    assert 'line 1 has no "path"' in entries[0].problem
    assert "line 3 is not valid JSON" in entries[2].problem


json_values = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["path", "points_path", "x"]), inner),
    max_leaves=6,
)


@given(st.binary() | json_values.map(lambda value: json.dumps(value).encode()), st.sampled_from(list(FORMS)))
def test_any_bytes_give_entries_or_a_clear_error(tmp_path, data, name):
    (tmp_path / name).write_bytes(data)
    try:
        entries = read_manifest(tmp_path / name)
    except InputError as error:
        assert name in error.message
    else:
        assert entries
        assert all(isinstance(entry.path, str) for entry in entries)


@given(st.lists(st.sampled_from(["..", ".", "/", "//", "\\", "~", "a", "C:"]), min_size=1).map("".join))
@example("../../a")
def test_no_path_gives_a_name_that_leads_out_of_the_output(tmp_path, path):
    name, _ = locate(read(tmp_path, json.dumps([path]))[0], tmp_path)
    assert not name.startswith("/")
    assert ".." not in name.split("/")


def test_shards_and_ranks_take_each_of_the_first_items_once(tmp_path):
    read(tmp_path, json.dumps([f"{index}.mp4" for index in [0, *range(30)]]))
    shares = {}
    for shard in range(3):
        options = SegmentOptions(data=tmp_path, manifest="m.json", shard=shard, num_shards=3, limit=20)
        for rank in range(2):
            shares[shard, rank] = [int(entry.path.split(".")[0]) for entry in Clips(options, rank, 2).entries]
    assert shares[1, 1] == list(range(20))[1::3][1::2]
    assert sorted(index for share in shares.values() for index in share) == list(range(20))
