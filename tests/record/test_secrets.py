import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.errors import InputError
from segtui.launch import control
from segtui.launch.secrets import without_secrets
from segtui.profiling.script.profile import source_line
from segtui.record.secrets.marks import OWN_PREFIX, conceal, for_stored_script, move_to_environment, redact, reveal
from segtui.record.storage.spec import Spec
from tests.runs import ended, output, start_command, until


@pytest.fixture(autouse=True)
def environment():
    """Launching puts a command's secrets into the environment."""
    before = set(os.environ)
    yield
    for name in set(os.environ) - before:
        del os.environ[name]


@pytest.mark.parametrize(
    "command",
    [
        ["--hf-token", "LEAK"],
        ["--password=a LEAK;'x"],
        ["--set", "wandb.apiKey=LEAK"],
        ["--db", "postgres://me:p@LEAK@db/x"],
        ["https://host/f?a=1&access_token=LEAK&b=2"],
        ["env", "AWS_SECRET_ACCESS_KEY=LEAK", "train"],
        ["--config", '{"token": "LEAK"}'],
        ["-H", "Authorization: Bearer LEAK0123456789abcdef"],
        ["hf_LEAK0123456789abcdef"],
        ["--key", "9f2cLEAK0123456789ab"],
        ["--db-pw=LEAK", "--secretkey", "LEAK2", "DB.PASSWORD", "LEAK3", "--password", "$Ab1LEAK"],
        ["curl", "-s", "-u", "me:LEAK", "-H", "Authorization: Basic LEAKLEAK=="],
        ["wandb", "login", "--relogin", "LEAK0123456789abcdef0123"],
        ["sshpass", "-p", "LEAK", "ssh", "host"],
        ["https://LEAK0123456789abcdef@host/x", "https://me@lab.example:LEAK@host", "s3://id:LE/LEAK+x@bucket"],
        ["https://host/ds/abc?key=LEAK1234ab", "https://host/f?sv=1&sig=a%2FLEAK%3D"],
        "curl -d done https://hooks.slack.com/services/T0/B0/LEAK0123456789abcdef",
        r"train --password=a\;LEAK",
        "HF_TOKEN=LEAK python train.py --password 'a LEAK' && echo done",
    ],
)
def test_a_typed_secret_is_marked_and_comes_back_whole(command):
    stored = move_to_environment({"command": command})
    assert "LEAK" not in str(stored)
    assert reveal(stored) == {"command": command}
    assert move_to_environment(stored) == stored


@pytest.mark.parametrize(
    "command",
    [
        ["--monitor-key", "val_loss", "--label-key=segmentation", "--key", "image"],
        ["--pad-token", "<|endoftext|>", "--max-tokens", "4096", "--tokenizer", "bert-base-uncased"],
        ["--use-auth-token", "--epochs", "3", "--pass", "2", "--token", "{token}"],
        ["--password-file", "/run/pw", "--revision", "0123456789abcdef0123456789abcdef01234567"],
        ["hf_finetuning_of_sam.py", "ssh://git@host:22/x", "sk-learn"],
        'python train.py --token "$HF_TOKEN" --password $db_password --api-key `cat key`',
        "python train.py --token {token} --pass={n} --password pw-{user}",
        ["--first-pass", "training", "--cache-key", "0123456789abcdef0123", "--n-token", "4096"],
        ["docker", "run", "-u", "1000:1000", "http://host:8080/a@b", "http://host/f?key=image_name"],
    ],
)
def test_ordinary_arguments_are_left_alone(command):
    assert move_to_environment(command) == command


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"\"'= :@&", "--token", "pass", "x://", "hunter22", "--key"])).map("".join))
def test_no_command_is_altered(line):
    for command in (line, line.split(" ")):
        assert reveal(conceal(move_to_environment(command))) == command


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("MONITOR_KEY", "val_loss", False),
        ("LABEL_KEY", "segmentation", False),
        ("PAD_TOKEN", "<|endoftext|>", False),
        ("TOKEN_URL", "https://host/token", False),
        ("SERVICE_KEY", "9f2c41d07b3e5a6c8d10", True),
        ("HF_TOKEN_READ", "hf_9f2c41d07b3e5a6c8d10", True),
        ("WANDB_API_KEY", "plainwords", True),
        ("MY_HUB", "hf_9f2c41d07b3e5a6c8d10", True),
        ("NOTIFY_URL", "https://hooks.slack.com/services/T0/B0/9f2c41d07b3e5a6c8d10", True),
        ("PWD", "/a/folder/since/deleted", False),
        ("PGPASSWORD", "postgres", True),
    ],
)
def test_a_variable_is_a_secret_by_its_name_and_its_value(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert conceal(value) == (f"<secret:{name}>" if secret else value)


def test_a_shell_line_that_starts_with_a_secret_keeps_the_rest():
    line = "HF_TOKEN={} python train.py --lr {{lr}}"
    assert move_to_environment(["sh", "-c", line.format("LEAK")])[2] == line.format(f"<secret:{OWN_PREFIX}HF_TOKEN>")


@pytest.mark.parametrize(
    ("line", "source_code"),
    [
        ('+os.environ.setdefault("WANDB_API_KEY", "LEAK")', True),
        ('+parser.add_argument("--password", type=str, default="LEAK")', True),
        ('-get(url, auth=("me", "LEAK"))', True),
        ('+api_key: Optional[str] = b"LEAK"', True),
        ('+TOKEN = """LEAK"""', True),
        ('+os.system("fetch --password LEAKLEAK")', True),
        ("ValueError: refused password=1LEAK", True),
        ("+  password: a b&LEAK  # mine", False),
        ("+ENV HF_TOKEN LEAK", False),
        ("+HF_TOKEN=${HF_TOKEN:-LEAK}", False),
    ],
)
def test_a_secret_in_a_diff_or_a_traceback_is_hidden(line, source_code):
    assert "LEAK" not in redact(line, source_code=source_code)


def test_code_that_only_handles_secrets_stays_readable():
    code = 'login(token=args.token, password=password)\nadd_argument("--token", "-t", help="the --token to use")'
    assert redact(code) == code


@pytest.mark.parametrize("value", [r"LEAK\;x", r'"LEAK\$y"', "LEAK$PWD", "'LEAK  *'"])
def test_a_stored_script_does_what_the_typed_one_did(value):
    typed = f"""# it's a comment\nif true; then export DB_PASSWORD={value}\nfi\necho "$DB_PASSWORD" """
    stored = for_stored_script(move_to_environment(typed))
    assert "LEAK" not in stored
    assert subprocess.check_output(["bash", "-c", stored]) == subprocess.check_output(["bash", "-c", typed])


def test_a_mark_that_the_user_writes_is_filled_in_however_short_the_secret(monkeypatch, tmp_path):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    state = ended(start_command("sh", "-c", 'echo "$@" >"$0"', tmp_path / "got", "-p<secret:DB_PASSWORD>"))
    assert (tmp_path / "got").read_text() == "-phunter2\n"
    assert "hunter2" not in state.folder.spec_file.read_text()


def test_the_secret_part_of_a_variable_stays_out_of_the_log(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://me:LEAK12345@db/x")
    monkeypatch.setenv("HF_TOKEN", "LEAK67890\n")
    state = ended(start_command("sh", "-c", "echo ${DATABASE_URL%/*} $HF_TOKEN."))
    assert output(state.folder) == "postgres://me:<secret>@db <secret> .\n"


def test_the_job_gets_a_secret_that_is_never_stored_and_a_resume_asks_for_it(tmp_path):
    script = 'echo "$@"; echo "$@" >>"$0"; exit 1'
    state = ended(start_command("sh", "-c", script, tmp_path / "got", "--hf-token", "hunter2hunter2"))
    until(state.folder.result_file.exists)
    assert not [path for path in state.folder.path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    del os.environ[f"{OWN_PREFIX}HF_TOKEN"]
    with pytest.raises(InputError, match=f"export {OWN_PREFIX}HF_TOKEN="):
        control.resume(state.folder)
    os.environ[f"{OWN_PREFIX}HF_TOKEN"] = "renewed"
    control.resume(state.folder)
    ended(state.folder)
    assert (tmp_path / "got").read_text() == "--hf-token hunter2hunter2\n--hf-token renewed\n"


def test_a_weak_password_in_a_number_or_a_name_does_not_alter_the_metrics(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "12345678")
    monkeypatch.setenv("ADMIN_PASSWORD", "accuracy")
    state = ended(start_command("sh", "-c", "echo step 1 loss=0.${DB_PASSWORD}9 val_$ADMIN_PASSWORD=0.5"))
    assert (state.series("loss").total.last, state.series("val_accuracy").total.last) == (0.123456789, 0.5)
    assert "12345678" not in output(state.folder)


def test_a_token_written_in_a_script_is_in_no_source_line_cause_or_export(tmp_path, segtui):
    token = "hf_" + "aB3" * 11
    (tmp_path / "train.py").write_text(f'raise ValueError("bad token {token}")\n')
    assert source_line(str(tmp_path / "train.py"), 1) == 'raise ValueError("bad token <secret>")'
    state = ended(start_command(sys.executable, tmp_path / "train.py"))
    assert state.cause.message == "ValueError: bad token <secret>"
    assert segtui("export", state.id, "-o", tmp_path / "report.md").code == 0
    report = (tmp_path / "report.md").read_text()
    assert "Traceback" in report
    assert token not in report
    assert segtui("export", state.id, "-o", tmp_path / "screen.svg").code == 0
    picture = (tmp_path / "screen.svg").read_text()
    assert "*" * len(token) in picture and token not in picture


def test_no_file_holds_the_secrets_of_a_sweep_its_description_or_its_on_end_command(tmp_path, home, segtui):
    (tmp_path / "p.toml").write_text(
        """
        workload = "command"
        description = "Data from https://me:LEAK0000@host"
        repeats = 1
        on_end = "echo told --password LEAK1111"
        options.command = "echo --hf-token {t} | tee -a got"
        sweep.t = ["LEAK2222", "LEAK3333"]
        """
    )
    assert segtui("--preset", "p.toml", cwd=tmp_path).code == 0
    assert (tmp_path / "got").read_text() == "--hf-token LEAK2222\n--hf-token LEAK3333\n"
    assert next(home.rglob("on-end-1.log")).read_text().startswith("told --password <secret:")
    assert not [path for path in home.rglob("*") if path.is_file() and b"LEAK" in path.read_bytes()]


def test_a_swept_secret_that_a_shell_line_would_alter_is_refused():
    with pytest.raises(InputError, match="as a list of arguments"):
        without_secrets(Spec("command", options={"command": "login {password}"}, sweep={"password": ["it's mine"]}))
