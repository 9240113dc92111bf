import json
import pickle
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from segtui.config.options import FunctionName
from segtui.errors import InputError, UnavailableError
from segtui.worker.target import load_function


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)

    def write(name, text, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding)
        return path

    yield write
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]


def test_a_file_with_a_bom_in_an_odd_folder_imports_its_neighbour(write):
    write("mes données:1/neighbour.py", "VALUE = 7")
    path = write("mes données:1/my data.py", "from neighbour import VALUE\r\ndef make(): return VALUE", "utf-8-sig")
    assert load_function(f"{path}:make")() == 7


def test_its_classes_can_be_pickled_by_the_name_of_the_file(write):
    path = write("cracks_data.py", "class Cracks: pass")
    made = load_function(f"{path}:Cracks")()
    assert type(pickle.loads(pickle.dumps(made))).__module__ == "cracks_data"


def test_a_file_named_like_another_module_does_not_replace_it(write):
    assert load_function(f"{write('json.py', 'def make(): return 1')}:make")() == 1
    assert sys.modules["json"] is json


def test_two_files_of_one_name_stay_apart(write):
    paths = [write(f"{n}/twin.py", f"def make(): return {n}") for n in (1, 2)]
    assert [load_function(f"{path}:make")() for path in paths] == [1, 2]


@pytest.mark.parametrize(
    ("text", "suffix", "told"),
    [
        ("", ":make", "top level"),
        ("def make(): pass", ":mke", 'no function "mke".*Did you mean "make"'),
        ("def make(): pass", ":zzz", "It defines: make"),
        ("make = 3", ":make", "not a function but of type int"),
        ("\ndef make(:", ":make", "line 2"),
        ("\n\n1 / 0", ":make", "line 3.*ZeroDivisionError"),
        ("raise SystemExit(2)", ":make", "exits.*__main__"),
    ],
)
def test_mistakes_are_named(write, text, suffix, told):
    with pytest.raises(InputError, match=told):
        load_function(f"{write('mine.py', text)}{suffix}")


@pytest.mark.parametrize(
    ("target", "told"),
    [("mine.py", "file.py:function"), ("mine.py:A.b", "file.py:function"), ("mien.py:make", 'Did you mean "mine.py"')],
)
def test_the_option_refuses_what_names_no_file_or_no_function(write, target, told):
    with pytest.raises(ValidationError, match=told):
        TypeAdapter(FunctionName).validate_python(f"{write('mine.py', '').parent}/{target}")


def test_a_missing_dependency_is_unavailable(write):
    with pytest.raises(UnavailableError, match=r"line 1.*not_installed_here"):
        load_function(f"{write('mine.py', 'import not_installed_here')}:make")
