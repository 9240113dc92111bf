import os
import subprocess
import sys

import pytest
import torch

from segtui.errors import InputError, UnavailableError
from segtui.models.yolo import library as yolo

FRESH_PROCESS = """
import os, socket, torch
from PIL import Image
from segtui.models.yolo.library import import_ultralytics

lookups = []
socket.getaddrinfo = lambda *args: lookups.append(args)
torch.set_num_threads(3)
before = torch.save, Image.open
import_ultralytics()
from ultralytics.utils import AUTOINSTALL
from ultralytics.utils.events import events
from ultralytics.utils.torch_utils import select_device

select_device("cpu")
assert (torch.save, Image.open) == before
assert torch.get_num_threads() == 3 and "OMP_NUM_THREADS" not in os.environ
assert not (lookups or events.enabled or AUTOINSTALL)
"""


@pytest.fixture
def ultralytics():
    try:
        return yolo.import_ultralytics()
    except UnavailableError as error:
        pytest.skip(error.message)


def test_importing_changes_nothing_and_sends_nothing(ultralytics, tmp_path):
    # Under pytest its analytics are off anyway, so only a process without pytest's marks can show this.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST", "YOLO", "OMP"))}
    env["YOLO_CONFIG_DIR"] = str(tmp_path)
    done = subprocess.run([sys.executable, "-c", FRESH_PROCESS], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_missing_extra_prints_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ultralytics", None)
    with pytest.raises(UnavailableError, match=r"not installed.*pip install"):
        yolo.import_ultralytics.__wrapped__()


def test_weights_come_from_the_given_file(ultralytics, tmp_path):
    saved = ultralytics.YOLO("yolov8n.yaml").model
    torch.nn.init.constant_(saved.model[0].conv.weight, 0.25)
    torch.save({"model": saved, "train_args": {}}, tmp_path / "yolov8n.pt")
    assert (yolo.load_nano_backbone(tmp_path / "yolov8n.pt")[0].conv.weight == 0.25).all()


def test_wrong_weights_are_named_and_nothing_is_downloaded(ultralytics, tmp_path):
    with pytest.raises(InputError, match="is not a file"):
        yolo.load_nano_backbone(tmp_path / "yolov8n.pt")
    (tmp_path / "cut.pt").write_bytes(b"half a download")
    with pytest.raises(InputError, match="does not load"):
        yolo.load_nano_backbone(tmp_path / "cut.pt")
    torch.save({"model": ultralytics.YOLO("yolo11n.yaml").model, "train_args": {}}, tmp_path / "other.pt")
    with pytest.raises(InputError, match="is not a YOLOv8n"):
        yolo.load_nano_backbone(tmp_path / "other.pt")
