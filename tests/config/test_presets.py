import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtui.config.overrides import apply_flags
from segtui.config.presets import list_presets, load_preset, user_folder
from segtui.config.resolve import combinations, preset_of, resolve, variant_spec
from segtui.errors import InputError, SegtuiError
from segtui.report.presets import annotated

CLEAN = 'workload = "finetune"\ndevice = "cpu"\n[options]\ndata = "mes données"\nepochs = 5\nprompt = "point"\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    (tmp_path / "presets" / "mes données").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)

    def write(text, name="cracks"):
        (tmp_path / "presets" / f"{name}.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write


def spec(name, **flags):
    return resolve(apply_flags(load_preset(name), flags), preflight=False)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(" = ", "\xa0=\xa0"),
        "format = 1.0\n" + CLEAN,
        'Workload = "FineTune"\nDEVICE = " CPU "\n[Options]\nData = " mes données "\nEpochs = "5"\nprompt = "Point"\n',
        CLEAN.replace('"mes données"', "'.\\mes données'"),
    ],
)
def test_a_preset_means_the_same_however_it_was_saved(write, saved):
    clean = spec(write(CLEAN))
    assert spec(write(saved)) == clean


def test_paths_are_relative_to_their_file_and_on_the_command_line_to_the_current_folder(write, tmp_path, monkeypatch):
    (tmp_path / "val").mkdir()
    options = spec(write(CLEAN), sets=["val-data=val"]).options
    assert (options["data"], options["val_data"]) == (str(tmp_path / "presets/mes données"), str(tmp_path / "val"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert spec("cracks", sets=["data=~/val"]).options["data"] == str(tmp_path / "val")


def test_a_path_may_hold_variables_unless_it_exists_as_written(write, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path / "presets"))
    clean = spec(write(CLEAN)).options
    assert spec(write(CLEAN.replace("mes", "${SCRATCH}/mes"))).options == clean
    assert spec(write("extends = '$SCRATCH\\cracks.toml'", "child")).options == clean
    (tmp_path / "$SCRATCH").mkdir()
    assert spec("cracks", sets=["data=$SCRATCH"]).options["data"] == str(tmp_path / "$SCRATCH")


def test_a_name_resolves_here_then_in_the_users_folder_then_built_in(write):
    built_in = spec("quickstart")
    user_folder().mkdir(parents=True)
    (user_folder() / "quickstart.toml").write_text('extends = "quickstart"\n[options]\nepochs = 77\n')
    assert spec("quickstart").options == {**built_in.options, "epochs": 77}
    write(CLEAN, "quickstart")
    assert spec("quickstart").options["epochs"] == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("epochs", "epoch"),
            'cracks.toml:5: options.epoch is not an option of "finetune". Did you mean "epochs"?',
        ),
        (CLEAN.replace("= 5", "= five"), "is not valid TOML: Invalid value (at line 5"),
        (CLEAN.replace("= 5", '= "five"'), "cracks.toml:5: options.epochs: 'five' should be a valid integer"),
        (CLEAN.replace("= 5", "= true"), "true is not a number"),
        (CLEAN.replace("mes données", "mes donnees"), 'does not exist. Did you mean "mes données"?'),
        (CLEAN.replace("cpu", "gpu"), '"gpu" is not a device. Did you mean "cuda"?'),
        (CLEAN.replace('"cpu"', "1"), 'Did you mean "cuda:1"?'),
        (CLEAN + "repeats = 2\n", "at the top of a preset, above every table, or use --repeats"),
        (CLEAN + 'max_time = "1h"\n', "under [limits]"),
        ('[options]\nextends = "quickstart"\n', "cracks.toml:2: extends is inside a table"),
        (CLEAN.replace("mes données", "data\\train"), "backslashes in single quotes"),
        (CLEAN.replace("mes données", "$NEVER_SET/train"), "the variable NEVER_SET in"),
        ("Format = 2\n" + CLEAN, "Upgrade segtui"),
        (CLEAN + "lr" + ".a" * 400_000 + " = 1\n", "nested too deeply"),
        (CLEAN + "lr = " + "[" * 17 + "]" * 17, "the limit is 16 levels"),
        (CLEAN + "seed = 0x" + "f" * 5000, "more than 64 bits"),
        (CLEAN + "[sweep]\n" + "".join(f"k{n} = {[0] * 10}\n" for n in range(5000)), "over a trillion runs"),
        (
            CLEAN.replace("finetune", "finetuen"),
            'cracks.toml:1: There is no workload "finetuen". Did you mean "finetune"?',
        ),
        ("epochs = 5\n" + CLEAN, "go under [options]"),
        (CLEAN + "Epochs = 6\n", "set twice"),
        ("format = 2\n" + CLEAN, "Upgrade segtui"),
        ('extends = "cracks"\n', "in a cycle"),
        (CLEAN + '[limits]\nmax_ram = "lots"\n', "cracks.toml:8: limits.max_ram: 'lots' is not a size"),
        (CLEAN + f"[sweep]\nlr = {[0.1] * 100}\nseed = {[1] * 100}\nworkers = {[0] * 100}\n", "3,000,000 runs"),
        (CLEAN + "[sweep]\nlr = [1e-4, -1]\n", "cracks.toml:8: sweep.lr"),
        ("procs = 2\n" + CLEAN, "can't be split over 2 ranks"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("#" * 1_000_001, "larger than 1.00 MB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_with_its_place(write, text, message):
    with pytest.raises(InputError) as error:
        spec(write(text))
    assert message in str(error.value)


def test_a_sweep_is_validated_and_an_option_that_is_set_leaves_it(write):
    name = write(CLEAN + "[sweep]\nlr = [1e-4, 1e-5]\n")
    swept = spec(name, sweep=["batch_size=1, 2,2", "device=CPU,auto"])
    assert swept.sweep == {"lr": [1e-4, 1e-5], "batch_size": [1, 2, 2], "device": ["cpu", "auto"]}
    last = variant_spec(swept, combinations(swept.sweep)[-1], "parent")
    assert (last.options["lr"], last.options["batch_size"], last.device, last.is_sweep) == (1e-5, 2, "auto", False)
    assert not spec(name, sets=["lr=0.1"]).is_sweep


@pytest.mark.parametrize("time", ["120", '" 120 "', "120.0", '"2h"', '"02:00:00"', '"0-02:00:00"'])
def test_a_slurm_time_means_what_it_does_to_sbatch(write, time):
    first = resolve(load_preset(write(f"{CLEAN}[slurm]\ntime = {time}\n")), slurm=True)
    assert first.slurm["time"] == resolve(preset_of(first), slurm=True).slurm["time"] == 7200


def test_a_run_can_be_turned_back_into_its_preset(write):
    first = spec(write(CLEAN + '[sweep]\nlr = [1e-4, 1e-5]\n[limits]\nmax_time = "1h"\n'), fail_if_slower="5%")
    again = resolve(preset_of(first), preflight=False)
    assert (again.options, again.sweep, again.limits, again.fail_if_slower) == (
        first.options,
        first.sweep,
        first.limits,
        0.05,
    )


@pytest.mark.parametrize("name", list_presets())
def test_every_built_in_preset_is_valid_and_prints_as_toml_that_means_the_same(write, tmp_path, name):
    preset = load_preset(name)
    needs_data = ("segment", "openvid-tracks", "sam2-finetune", "check-data", "train", "predict", "evaluate")
    sets = [f"data={tmp_path}"] * (name in needs_data) + ["model=someone/model"] * (name in ("predict", "evaluate"))
    sets += [f"output={tmp_path / 'masks'}"] * (name == "predict")
    text = annotated(preset)
    assert tomllib.loads(text)["description"] == preset.description != ""
    printed, original = spec(write(text, "printed"), sets=sets), spec(name, sets=sets)
    assert (printed.options, printed.sweep, printed.device) == (original.options, original.sweep, original.device)


KEYS = st.sampled_from(
    ["extends", "device", "format", "repeats", "options", "sweep.lr", "sweep.device", "limits.max_ram", "slurm.time"]
    + [f"options.{name}" for name in ("data", "epochs", "model", "lr", "prompt", "x")]
)
VALUES = st.sampled_from(
    [
        "1",
        "-1",
        "nan",
        "true",
        "[]",
        "[[1]]",
        "{a=1}",
        '""',
        '"~x"',
        '"\\u0000"',
        '"a/\\u0000.toml"',
        "2020-01-01",
        f'"{"x" * 5000}"',
        "9" * 5000,
        "0x" + "f" * 5000,
        '"$X"',
        '"~\\u0000/a.toml"',
    ]
)
NEARLY_VALID = st.dictionaries(KEYS, VALUES, max_size=3).map(
    lambda table: ('workload = "finetune"\n' + "".join(f"{key} = {value}\n" for key, value in table.items())).encode()
)


@given(st.binary() | NEARLY_VALID)
def test_any_bytes_give_a_spec_or_a_clear_error(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "p.toml").write_bytes(data)
        try:
            assert resolve(load_preset(f"{folder}/p.toml")).workload == "finetune"
        except SegtuiError as error:
            assert error.message
