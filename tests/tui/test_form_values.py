import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from segtui.config.presets import list_presets, load_preset
from segtui.config.resolve import resolve
from segtui.launch import control
from segtui.record.storage.folder import create_run, find_run
from segtui.tui.state.catalogue import OWN_COMMAND
from segtui.tui.state.form_values import FormValues
from segtui.tui.widgets.path_completion import complete_path


def edited(base, texts):
    form = FormValues(base)
    form.texts |= texts
    return form


@pytest.mark.parametrize("name", list_presets())
def test_a_preset_left_alone_and_its_run_again_show_no_changes(name):
    form = FormValues(load_preset(name))
    assert form.command_line() == f"segtui --preset {name}"
    if not form.problems():
        again = FormValues.of_run(create_run(spec := form.spec(preflight=False)))
        assert again.command_line() == form.command_line()
        assert again.spec(preflight=False) == spec


@pytest.mark.usefixtures("real_runs")
def test_the_command_line_shown_starts_the_same_run(segtui):
    texts = {
        "options.command": "echo 'a b' | cat",
        "limits.max_ram": "2GB",
        "options.parse_output": "false",
        "device": "cpu",
    }
    form = edited(OWN_COMMAND, texts)
    assert segtui(*shlex.split(form.command_line())[1:]).code == 0
    started = find_run("last").spec()
    assert (started.options, started.limits, started.device) == (form.spec().options, form.spec().limits, "cpu")
    assert control.stop(find_run("last")).status == "ok"


def test_running_again_keeps_the_changes_and_names_only_those():
    form = edited(load_preset("quickstart"), {"options.epochs": "3", "limits.max_time": "1h", "sweep": "seed=1,2"})
    again = FormValues.of_run(create_run(form.spec()))
    assert again.command_line() == "segtui --preset quickstart --max-time 1h --set epochs=3 --sweep seed=1,2"


def test_an_option_taken_out_of_a_sweep_is_set():
    form = edited(load_preset("compile-ab"), {"sweep": ""})
    assert form.spec(preflight=False).sweep == {}
    assert "--set compile=" in form.command_line()


def test_a_run_whose_preset_is_gone_can_still_run_again():
    spec = replace(edited(load_preset("quickstart"), {"options.epochs": "3"}).spec(), preset="/gone.toml")
    assert FormValues.of_run(create_run(spec)).spec().options == spec.options


def test_a_secret_is_never_shown(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    folder = create_run(edited(OWN_COMMAND, {"options.command": "echo hf_0123456789"}).spec())
    assert FormValues.of_run(folder).command_line() == "segtui run -- echo '<secret:HF_TOKEN>'"


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("options.epochs", "many"),
        ("options.data", "/nowhere"),
        ("limits.max_ram", "big"),
        ("sweep", "lr"),
        ("sweep", "lr=a,b"),
    ],
)
def test_a_problem_is_shown_at_its_own_field(key, text):
    assert list(edited(load_preset("quickstart"), {key: text}).problems()) == [key]


def test_a_saved_preset_has_typed_values_and_gives_the_same_options(tmp_path):
    form = edited(load_preset("quickstart"), {"options.epochs": "3", "sweep": "lr=1e-4,1e-5", "limits.max_ram": "2GB"})
    form.save(path := tmp_path / "mine.toml", overwrite=False)
    saved, spec = resolve(load_preset(str(path))), form.spec()
    assert (saved.options, saved.sweep, saved.limits) == (spec.options, spec.sweep, spec.limits)
    assert "\nepochs = 3\n" in path.read_text()


def test_paths_complete(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data set/.hidden").mkdir(parents=True)
    Path("data set/b.json").touch()
    typed = ("da", "data set/", "data set/.", "x", "~nobody/x", "a\0/b")
    assert [complete_path(text) for text in typed] == [
        "data set/",
        "data set/b.json",
        "data set/.hidden/",
        None,
        None,
        None,
    ]
