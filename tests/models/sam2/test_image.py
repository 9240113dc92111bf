import numpy as np
import pytest
import torch
from monai.losses import DiceCELoss
from transformers import AutoConfig, Sam2Model, Sam2Processor

from segtui.errors import InputError
from segtui.models.hub import load_pretrained
from segtui.models.sam2.first_mask import first_mask_logits
from segtui.models.sam2.image import load_sam2, sam2_config, to_pixel_values
from segtui.models.sam2.training import IGNORED, TrainingStep, mask_logits, mask_loss
from tests.tiny import TINY_SIZE, save_tiny_sam2, tiny_sam2_config


@pytest.mark.parametrize("shape", [(50, 300), (TINY_SIZE, TINY_SIZE)])
def test_pixel_values_are_those_of_the_processor(tmp_path, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    expected = Sam2Processor.from_pretrained(save_tiny_sam2(tmp_path))(images=image, return_tensors="pt")
    torch.testing.assert_close(to_pixel_values(image, TINY_SIZE), expected["pixel_values"])


@pytest.mark.parametrize(("name", "millions"), [("tiny", 31), ("small", 39), ("base-plus", 73), ("large", 217)])
def test_published_architectures_are_known_without_a_network(monkeypatch, name, millions):
    monkeypatch.setattr("segtui.models.sam2.image.load_pretrained", None)
    with torch.device("meta"):
        model = Sam2Model(sam2_config(f"facebook/sam2.1-hiera-{name}"))
    assert round(model.num_parameters() / 1e6) == millions


@pytest.mark.weights
def test_the_built_in_architecture_is_the_published_one():
    name = "facebook/sam2.1-hiera-tiny"
    published, ours = load_pretrained(AutoConfig, name).vision_config, sam2_config(name).vision_config
    for field in ("blocks_per_stage", "global_attention_blocks", "window_size_per_stage", "embed_dim_per_stage"):
        assert getattr(ours.backbone_config, field) == getattr(published.backbone_config, field)


def test_random_weights_need_only_a_config(tmp_path):
    tiny_sam2_config().save_pretrained(tmp_path)
    assert load_sam2(tmp_path, "random").prompt_encoder.input_image_size == TINY_SIZE


def test_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "sam"}')
    with pytest.raises(InputError, match='"sam" model, not SAM2'):
        load_sam2(tmp_path)


def test_the_loss_is_monai_s_and_ignored_pixels_take_no_part():
    torch.manual_seed(0)
    logits, targets = torch.randn(2, 1, 8, 8, requires_grad=True), torch.rand(2, 1, 8, 8).round()
    assert mask_loss(logits, targets) == DiceCELoss(sigmoid=True, squared_pred=True)(logits, targets)
    targets[..., :3] = IGNORED
    mask_loss(logits, targets).backward()
    assert torch.equal(logits.grad != 0, targets != IGNORED)


@pytest.mark.parametrize("numbers", [4, 2], ids=["box", "point"])
def test_the_fast_decoder_gives_the_logits_and_gradients_of_the_stock_one(numbers):
    torch.manual_seed(0)
    model = Sam2Model(tiny_sam2_config()).train()
    for parameter in model.parameters():  # biases start at zero, which would hide a wrong order
        parameter.data += 0.1 * torch.randn_like(parameter)
    embeddings = model.get_image_embeddings(torch.randn(3, 3, TINY_SIZE, TINY_SIZE))
    prompts, targets = torch.rand(3, 1, numbers) * TINY_SIZE, torch.rand(3, 1, 32, 32)
    found = []
    for decode in (mask_logits, first_mask_logits):
        logits = decode(model, embeddings, prompts)
        parameters = list(model.mask_decoder.parameters())
        found.append([logits, *torch.autograd.grad(mask_loss(logits, targets), parameters, materialize_grads=True)])
    torch.testing.assert_close(*found)


@pytest.mark.gpu
def test_a_step_on_cuda_never_waits_for_the_device():
    step = TrainingStep(Sam2Model(tiny_sam2_config()).cuda())
    embeddings = step.encode(torch.randn(1, 3, TINY_SIZE, TINY_SIZE, device="cuda"))
    batch = (embeddings, torch.tensor([[[8.0, 8, 90, 90]]]).cuda(), torch.ones(1, 1, 32, 32).cuda())
    step(*batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
