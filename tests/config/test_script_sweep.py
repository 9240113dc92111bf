import json
import sys

import pytest

from segtui.config.overrides import apply_flags
from segtui.config.presets import Preset, load_preset
from segtui.config.resolve import combinations, preset_of, resolve, variant_spec
from segtui.errors import InputError


def sweep_of(command, *sweeps, **options):
    values = {f"options.{key}": value for key, value in {"command": command, **options}.items()}
    return resolve(apply_flags(Preset("t").override({"workload": "command", **values}), {"sweep": sweeps}))


def variants(spec):
    return [variant_spec(spec, changes, "parent") for changes in combinations(spec.sweep)]


def commands(spec):
    return [variant.options["command"] for variant in variants(spec)]


def test_each_variant_of_a_script_gets_its_values_as_typed(segtui, tmp_path):
    code = "import sys; print(*sys.argv[1:], file=open('seen', 'a')); print('loss=' + sys.argv[1])"
    flags = ["--json", "--repeats", 1, "--sweep", "lr=1e-4,1.0E-5"]
    result = segtui("run", *flags, "--", sys.executable, "-c", code, "{lr}", "{out}", cwd=tmp_path).json
    assert (tmp_path / "seen").read_text() == "1e-4 {out}\n1.0E-5 {out}\n"
    rows = result["comparison"]["rows"]
    assert [(row["label"], row["quality"]["value"]) for row in rows] == [("lr=1e-4", 1e-4), ("lr=1.0E-5", 1e-5)]


def test_a_presets_values_are_passed_on_as_written(tmp_path):
    values = "[1e-4, 0.10, 3, true, 'a b', [0.9, 0.99]]"
    (tmp_path / "p.toml").write_text(f"workload='command'\noptions.command='echo {{Peak-LR}}'\nsweep.Peak-LR={values}")
    spec = resolve(load_preset(str(tmp_path / "p.toml")))
    assert commands(spec) == [f"echo {word}" for word in ("1e-4", "0.10", "3", "true", "'a b'", "'[0.9, 0.99]'")]
    assert commands(resolve(preset_of(spec))) == commands(spec)


def test_a_scripts_keys_combine_with_segtuis_own():
    spec = sweep_of(["echo", "{n}"], "parse_output=true,false", "n=1,2", "device=cpu", tensorboard="/logs/{n}")
    found = [(each.options["parse_output"], each.options["tensorboard"], each.device) for each in variants(spec)]
    assert found == [(parse, f"/logs/{n}", "cpu") for parse in (True, False) for n in (1, 2)]


def test_a_key_in_braces_is_the_scripts_alone():
    spec = sweep_of(["echo", "{device}"], "device=0,gpu")
    assert [(each.options["command"][1], each.device) for each in variants(spec)] == [("0", "auto"), ("gpu", "auto")]


def test_commands_that_are_swept_are_filled_too():
    swept = ",".join(json.dumps([program, "{n}"]) for program in ("echo", "true"))
    assert commands(sweep_of("false", f"command={swept}", "n=7")) == [["echo", "7"], ["true", "7"]]


@pytest.mark.parametrize(
    ("command", "sweep", "said"),
    [
        (["echo", "{rate}"], "lr=1,2", "lr is swept, but the command has no {lr}. Write {lr} where"),
        (["echo", "{batch_size}"], "batchsize=1,2", 'Did you mean "batch_size"?'),
        (["{program}"], "program=echo,no-such-program", "no-such-program is not a program"),
    ],
)
def test_a_sweep_that_could_not_work_is_refused_at_once(command, sweep, said):
    with pytest.raises(InputError) as raised:
        sweep_of(command, sweep)
    assert said in str(raised.value)


def test_each_value_runs_once_unless_repeats_are_asked_for_and_then_each_can_have_its_own_files(segtui, tmp_path):
    for name, flags in (("once", []), ("twice", ["--repeats", 2])):
        segtui("run", "--sweep", "lr=1,2", *flags, "--", "sh", "-c", f"echo {{lr}}-{{repeat}} >> {name}", cwd=tmp_path)
    assert (tmp_path / "once").read_text().split() == ["1-1", "2-1"]
    assert (tmp_path / "twice").read_text().split() == ["1-1", "2-1", "2-2", "1-2"]
    assert "--repeats 3" in segtui("run", "--sweep", "n=1,2", "--fail-if-slower", "5%", "--", "echo", "{n}").err


@pytest.mark.parametrize(("flags", "written"), [(["--sweep", "repeat=5,6"], ["5", "6"]), ([], ["1"])])
def test_with_one_repeat_its_number_is_filled_in_unless_that_name_is_swept(segtui, tmp_path, flags, written):
    segtui("run", *flags, "--repeats", 1, "--", "sh", "-c", "echo {repeat} >> seen", cwd=tmp_path)
    assert (tmp_path / "seen").read_text().split() == written
