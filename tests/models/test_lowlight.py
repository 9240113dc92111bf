import pytest
import torch

from segtui.errors import UnavailableError
from segtui.models import lowlight
from segtui.models.yolo.library import load_nano_backbone


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.fixture
def model():
    torch.manual_seed(0)
    try:
        return lowlight.GuidedEnhancer(load_nano_backbone()).train()
    except UnavailableError as error:
        pytest.skip(error.message)


def test_the_network_has_4_844_803_parameters():
    assert parameters(lowlight.Enhancer()) == 4_844_803


def test_the_detector_layers_have_1_272_656_parameters(model):
    assert parameters(model.feedback.backbone) == 1_272_656


def test_the_adapters_have_86_464_parameters(model):
    assert parameters(model.feedback.adapters) == 86_464


def test_feedback_fits_the_first_three_decoder_stages(model):
    shapes = [tuple(features.shape) for features in model.feedback(torch.rand(1, 3, 64, 96))]
    assert shapes == [(1, 128, 8, 12), (1, 64, 16, 24), (1, 32, 32, 48)]


def test_steps_train_the_network_and_adapters_and_leave_the_detector_alone(model):
    detector = {name: value.clone() for name, value in model.feedback.backbone.state_dict().items()}
    optimizer = lowlight.make_optimizer(model)
    bright = torch.rand(2, 3, 32, 32) * 0.2 + 0.8
    losses = [lowlight.train_step(model, optimizer, bright * 0.1, bright).item() for _ in range(3)]
    assert losses[-1] < losses[0]
    assert sum(parameter.numel() for parameter in optimizer.state) == 4_844_803 + 86_464
    assert all(torch.equal(value, detector[name]) for name, value in model.feedback.backbone.state_dict().items())
