"""A frozen encoder in fewer bits."""

import copy
from dataclasses import replace

import pytest
import torch
from transformers import Dinov2Config, Dinov2Model

from segtui.internals.torch import cpu_has_int8, int8_product, pack_int8
from segtui.models import precision
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.checkpoint import load_checkpoint, save_checkpoint
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork
from segtui.models.semantic.objective import ClassObjective
from segtui.workloads.self_test.session import enlivened, error_of
from tests.tiny_semantic import CLASSES, tiny_dino

needs_int8 = pytest.mark.skipif(not cpu_has_int8(), reason="this processor has no quick int8")


def model_of(backbone):
    return SemanticModel(Preprocessing(), HeadNetwork(backbone, 3, 2, 12, (4, 8, 8)).eval(), ClassObjective(CLASSES))


@pytest.fixture
def model():
    config = Dinov2Config(hidden_size=64, num_hidden_layers=4, num_attention_heads=2, image_size=56)
    return model_of(enlivened(lambda: Dinov2Model(config)))


@pytest.mark.parametrize("name", ["bf16", pytest.param("int8", marks=needs_int8)])
@torch.no_grad()
def test_features_are_near_the_exact_ones_and_those_stay_as_they_were(model, name):
    encoder, pixels = model.network.encoder, torch.rand(2, 3, 144, 156)  # more cells than are attended to at once
    weights, exact = copy.deepcopy(encoder.state_dict()), encoder(pixels)
    assert 0 < error_of(encoder(pixels, name), exact) < 0.03
    assert encoder(pixels).equal(exact)
    torch.testing.assert_close(encoder.state_dict(), weights, atol=0, rtol=0)


@needs_int8
def test_the_product_in_int8_is_exact_for_the_largest_values():
    values, weights = torch.full((1, 3, 64), 255, dtype=torch.uint8), torch.full((16, 64), -63, dtype=torch.int8)
    assert (int8_product(values, pack_int8(weights), torch.full((16,), 0.5)) == 127 * -63 * 32).all()


@pytest.mark.parametrize(("bf16", "int8", "chosen"), [(1, 1, "bf16"), (0, 1, "int8"), (0, 0, "fp32")])
def test_a_cpu_takes_the_quickest_that_it_has_unless_told(model, monkeypatch, bf16, int8, chosen):
    monkeypatch.setattr(precision, "_cpu_has_quick_bf16", lambda: bf16)
    monkeypatch.setattr(precision, "cpu_has_int8", lambda: int8)
    assert model.encoder_precision == chosen
    assert replace(model, precision="fp32").encoder_precision == model_of(tiny_dino()).encoder_precision == "fp32"


@pytest.mark.parametrize(("trained_in", "predicts_in"), [("fp32", "fp32"), ("fp16", "auto"), ("auto", "auto")])
def test_a_checkpoint_keeps_fp32_and_no_precision_that_a_machine_may_lack(model, tmp_path, trained_in, predicts_in):
    save_checkpoint(replace(model, precision=trained_in), tmp_path / "model", {})
    assert load_checkpoint(tmp_path / "model").precision == predicts_in
