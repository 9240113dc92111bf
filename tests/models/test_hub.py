import http.server
import socket
import threading

import pytest
import safetensors.torch
from huggingface_hub import constants
from transformers import Sam2Model

from segtui.errors import InputError, UnavailableError
from segtui.models.hub import load_pretrained
from tests.tiny import save_tiny_sam2


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    """Points the Hub client at a local port, with an empty cache."""

    def point(port):
        template = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)

    return point


@pytest.fixture
def no_network(hub_at):
    with socket.socket() as reserved:  # bound but not listening, so connections are refused
        reserved.bind(("127.0.0.1", 0))
        hub_at(reserved.getsockname()[1])
        yield


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [(401, "GatedRepo", "it is gated. Ask for access"), (404, "RepoNotFound", "no such model.*Check the name")],
)
def test_a_refusal_by_the_hub_is_explained(hub_at, status, code, advice):
    class Refuses(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Refuses) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        hub_at(server.server_port)
        try:
            with pytest.raises(UnavailableError, match=advice):
                load_pretrained(Sam2Model, "someone/model")
        finally:
            server.shutdown()


def test_no_network_is_explained(no_network, monkeypatch):
    with pytest.raises(UnavailableError, match="Check the network"):
        load_pretrained(Sam2Model, "someone/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UnavailableError, match="HF_HUB_OFFLINE is set"):
        load_pretrained(Sam2Model, "someone/model")


def test_a_cached_model_needs_no_network(no_network, tmp_path):
    repo, commit = tmp_path / "cache" / "models--someone--model", "a" * 40
    save_tiny_sam2(repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(commit)
    assert isinstance(load_pretrained(Sam2Model, "someone/model"), Sam2Model)


def test_switching_to_training_swaps_in_no_kernels_from_the_hub(tmp_path):
    assert not load_pretrained(Sam2Model, save_tiny_sam2(tmp_path)).train().use_kernels


def test_a_folder_that_is_no_whole_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_pretrained(Sam2Model, str(tmp_path / "gone"))
    with pytest.raises(InputError, match=r"no config\.json"):
        load_pretrained(Sam2Model, tmp_path)

    file = save_tiny_sam2(tmp_path) / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(file).items() if "neck" not in name}
    safetensors.torch.save_file(weights, file)
    with pytest.raises(InputError, match="lacks 8 weights"):
        load_pretrained(Sam2Model, tmp_path)
    file.write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be loaded"):
        load_pretrained(Sam2Model, tmp_path)
