import re
import tomllib

import pytest

from tests.release import surface
from tests.release.documents import assert_has_fields, assert_holds
from tests.release.project import REPOSITORY, recorded

COMMANDS, PRESETS, OPTIONS, FIELDS = map(recorded, ["commands", "presets", "options", "fields"])


def test_the_console_script_is_still_installed():
    assert "segtui" in tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["scripts"]
    assert re.fullmatch(r"segtui \d\S+\n", surface.printed("--version"))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags_and_arguments(command):
    now, then = surface.usage_of(command), COMMANDS[command]
    assert_holds(now["flags"], then["flags"], command)
    assert len(now["arguments"]) >= len(then["arguments"])
    for index, argument in enumerate(now["arguments"]):
        was = then["arguments"][index] if index < len(then["arguments"]) else "[new]"
        assert argument.startswith("[") or not was.startswith("["), f"{argument} must be optional"
        assert "..." in argument or "..." not in was, f"{argument} must take several"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_shell_still_has_its_completion(shell):
    assert "_SEGTUI_COMPLETE" in surface.printed("completion", shell)


@pytest.mark.parametrize("name", PRESETS)
def test_a_built_in_preset_sets_what_it_did(name):
    assert_holds(surface.preset_named(name), PRESETS[name], name)


@pytest.mark.parametrize("workload", OPTIONS)
def test_a_workload_keeps_its_options_and_their_defaults(workload, tmp_path):
    options = surface.options_of(workload, tmp_path)
    for name, then in OPTIONS[workload].items():
        assert name in options, f"{workload} has lost {name}"
        now = options[name]
        assert now["kind"] == then["kind"] or (then["kind"], now["kind"]) == ("choice", "text"), name
        assert now["kind"] == "text" or set(then["choices"]) <= set(now["choices"]), name
        assert then["required"] or (now["required"], now["default"]) == (False, then["default"]), name
    assert [name for name in options.keys() - OPTIONS[workload].keys() if options[name]["required"]] == []


@pytest.mark.parametrize(
    ("name", "preset"), [("set", surface.EVERY_KEY), ("default", surface.NO_KEY)], ids=["set", "default"]
)
def test_the_shared_tables_of_a_preset_mean_what_they_did(project, name, preset):
    now, then = surface.submitted(project, preset), recorded("tables")[name]
    assert_holds(now["spec"], then["spec"], "spec")
    assert set(then["sbatch"]) <= set(now["sbatch"])


def test_a_preset_file_still_holds_a_sweep_and_its_gate(project):
    preset = 'workload = "plugin"\nrepeats = 1\nfail_if_slower = "5%"\n[options]\nrate = -1\n[sweep]\nsize = [1, 2]\n'
    cause = project.launch(project.write("gated.toml", preset)).json["cause"]
    assert cause["message"] == "The rate is negative."  # the preflight, which comes after every key has been accepted


@pytest.mark.parametrize(
    ("ending", "code", "status", "kind"),
    [
        ("check", 1, "failed", "check"),
        ("verdict", 1, "failed", "check"),
        ("input", 2, "failed", "bad-input"),
        ("unavailable", 3, "unavailable", "unavailable"),
        ("stop", 130, "stopped", "stopped"),
    ],
)
def test_each_ending_has_its_exit_code_status_and_cause(project, ending, code, status, kind):
    done = project.launch("plugin.toml", ending=ending)
    assert (done.code, done.json["status"], done.json["cause"]["kind"]) == (code, status, kind)
    if ending == "stop":
        assert done.json["results"] == {"held_back": True, "raised": True}


@pytest.mark.parametrize(("name", "code"), [("presets", 0), ("preset", 0), ("doctor", 0), ("error", 2)])
def test_a_printed_document_keeps_its_fields(project, name, code):
    done = surface.FRESH[name](project)
    assert done.code == code, done.err
    assert_has_fields(done.json, FIELDS[name])


@pytest.mark.parametrize("workload", ["step-probe", "loader-probe", "track", "frame-latency"])
def test_the_result_of_a_workload_keeps_its_fields(project, workload):
    done = surface.FRESH[workload](project)
    assert done.code == 0, done.json["cause"]
    assert_has_fields(done.json, FIELDS[workload])
