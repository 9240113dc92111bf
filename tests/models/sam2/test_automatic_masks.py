import numpy as np
import pytest
import torch
from torch.nn import functional as F
from transformers import Sam2Model, SamConfig, SamImageProcessor, SamModel

from segtui.data.video import first_frame
from segtui.errors import InputError
from segtui.metrics.overlap import mask_iou
from segtui.models import compiler, device_filter, mask_filter
from segtui.models.compiler import Compiler
from segtui.models.device_filter import DeviceFilter
from segtui.models.mask_filter import Grid, stable_masks, suppress
from segtui.models.sam2 import automatic_masks, hiera
from segtui.models.sam2.automatic_masks import FastSam2Segmenter, GridSegmenter, load_segmenter
from segtui.models.sam2.grid_decoder import CPU_CHUNKS, GPU_CHUNKS, Chunks, GridDecoder
from segtui.models.sam2.image import load_sam2
from segtui.workloads.self_test.stock import plain_masks
from tests.tiny import TINY_SIZE, save_tiny_sam2, tiny_sam2_config

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TINY = "facebook/sam2.1-hiera-tiny"


@pytest.fixture(autouse=True)
def exact_inference():
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def shaken(config):
    """A fresh model has zero biases and plain norms, which would hide a mistake in how we fold them."""
    torch.manual_seed(0)
    model = Sam2Model(config).eval()
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def picture(height=90, width=150):
    blocks = np.random.default_rng(0).integers(0, 256, (height // 30, width // 30, 3), dtype=np.uint8)
    return blocks.repeat(30, axis=0).repeat(30, axis=1)


def assert_same_masks(ours, theirs):
    masks, scores = theirs
    assert len(ours) == len(masks) > 0
    assert [mask.score for mask in ours] == pytest.approx(scores, abs=1e-4)
    assert min(mask_iou(mask.to_array(), other) for mask, other in zip(ours.masks, masks, strict=True)) >= 0.99


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layers", [2, 3])
@pytest.mark.parametrize("chunks", [CPU_CHUNKS, GPU_CHUNKS, Chunks(prompts=7, upscaled=2, pixels=24)])
def test_the_fast_decoder_gives_the_logits_that_pass_in_the_forward_pass(device, layers, chunks):
    config = tiny_sam2_config()
    config.mask_decoder_config.num_hidden_layers = layers
    model = shaken(config).to(device)
    embeddings = model.get_image_embeddings(torch.randn(1, 3, TINY_SIZE, TINY_SIZE, device=device))
    points = Grid(points_per_side=5).points(TINY_SIZE, TINY_SIZE, device)
    plain = model(image_embeddings=embeddings, input_points=points[None, :, None])
    conf = plain.iou_scores.flatten().sort().values[60:62].mean().item()

    logits, scores = map(torch.cat, zip(*GridDecoder(model, embeddings, chunks).masks(points, conf), strict=True))

    passed = plain.iou_scores > conf
    torch.testing.assert_close(scores, plain.iou_scores[passed], atol=1e-5, rtol=0)
    torch.testing.assert_close(logits, plain.pred_masks[passed], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("windows", [[8, 4, 4, 2], [8, 6, 6, 3]], ids=["whole-windows", "padded-windows"])
def test_the_encoder_in_strips_gives_the_same_embeddings(device, windows, monkeypatch):
    monkeypatch.setattr(hiera, "STRIP_TOKENS", 32)
    config = tiny_sam2_config()
    config.vision_config.backbone_config.window_size_per_stage = windows
    model = shaken(config).to(device)
    pixels = torch.randn(1, 3, TINY_SIZE, TINY_SIZE, device=device)
    assert hiera.HieraEncoder.supports(model)
    torch.testing.assert_close(hiera.HieraEncoder(model)(pixels), model.get_image_embeddings(pixels), atol=1e-3, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(90, 150), (33, 7), (1, 1), (301, 200)])
def test_stability_and_masks_are_those_of_the_whole_frame_although_only_a_box_is_resized(device, size, monkeypatch):
    monkeypatch.setattr(mask_filter, "CPU_STRIP_PIXELS", 500)
    y, x = torch.meshgrid(torch.arange(32.0), torch.arange(32.0), indexing="ij")
    discs = [(16, 16, 6, 9.1), (0, 31, 9, 4.3), (31, 3, 4, 0.2), (9, 9, -3, 1.0), (9, 9, 99, 1.0)]
    logits = torch.stack([(radius - torch.hypot(x - cx, y - cy)) * slope for cx, cy, radius, slope in discs])
    whole = F.interpolate(logits[None], size, mode="bilinear")[0]
    stability = (whole > 1).sum((1, 2)) / (whole > -1).sum((1, 2))

    masks = stable_masks(logits.to(device), torch.arange(5.0, device=device), *size, stability=0.5)

    assert [int(mask.score) for mask in masks] == (stability >= 0.5).nonzero()[:, 0].tolist()
    for index, one in enumerate(masks):
        assert masks.properties["stability"][index] == pytest.approx(stability[int(one.score)].item(), abs=1e-3)
        assert mask_iou(one.mask.to_array(), whole[int(one.score)].numpy() > 0) > 0.999


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("segmenter", [FastSam2Segmenter, GridSegmenter])
def test_masks_equal_those_of_the_plain_forward_pass(device, segmenter):
    model, grid = shaken(tiny_sam2_config()).to(device), Grid(points_per_side=6, conf=0.1, stability=0.05, iou=1.0)
    assert_same_masks(segmenter(model, grid)(picture()), plain_masks(model, picture(), grid))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(90, 150), (33, 7), (1, 1)])
@pytest.mark.parametrize("room", [1 << 27, 3000], ids=["at-once", "in-parts"])
def test_the_filter_for_gpus_keeps_the_masks_that_the_cpus_does(device, size, room, monkeypatch):
    monkeypatch.setattr(device_filter, "FRAME_PIXELS", room)
    monkeypatch.setattr(device_filter, "HELD_LOGITS", 4 * room)
    torch.manual_seed(0)
    y, x = torch.meshgrid(torch.arange(32.0), torch.arange(32.0), indexing="ij")
    cx, cy, radius, slope = (torch.rand(4, 60, 1, 1) * torch.tensor([32, 32, 30, 3]).view(4, 1, 1, 1)).unbind()
    logits, scores, grid = (radius - 3 - torch.hypot(x - cx, y - cy)) * slope, torch.rand(60), Grid(stability=0.7)

    batches = zip(logits.to(device).split(7), scores.to(device).split(7), strict=True)
    masks = DeviceFilter()(batches, *size, grid)

    expected = suppress(stable_masks(logits, scores, *size, grid.stability), grid.iou)
    assert_same_masks(masks, ([mask.to_array() for mask in expected.masks], [mask.score for mask in expected]))
    assert masks.properties["stability"] == pytest.approx(expected.properties["stability"], abs=1e-3)
    assert not DeviceFilter()([(logits[:2].to(device) - 999, scores[:2].to(device))], *size, grid)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("kind", [FastSam2Segmenter, GridSegmenter])
def test_16_bits_change_logits_a_little_and_leave_scores_in_fp32(device, precision, kind):
    grid = Grid(points_per_side=2, conf=-1)
    segmenter = kind(shaken(tiny_sam2_config()).to(device), grid, precision=precision)
    (logits, scores), (exact, exact_scores) = (
        map(torch.cat, zip(*each.logits(picture(), grid), strict=True)) for each in (segmenter, segmenter.in_fp32())
    )
    assert 0 < (logits - exact).norm() / exact.norm() < 0.05
    torch.testing.assert_close(scores, exact_scores, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("device", "backend", "mode"),
    [("cpu", "eager", "default"), pytest.param("cuda", "inductor", "reduce-overhead", marks=pytest.mark.gpu)],
)
def test_compiled_parts_give_the_same_masks_on_frames_of_any_size_with_no_recompile(device, backend, mode, monkeypatch):
    monkeypatch.setattr(compiler, "BACKEND", backend)
    monkeypatch.setattr(automatic_masks, "WARM_UP_FRAME", (45, 70))
    segmenter = FastSam2Segmenter(shaken(tiny_sam2_config()).to(device), Grid(3, conf=0, stability=0, iou=1.0))
    segmenter._filter = DeviceFilter()
    with torch.inference_mode(False), Compiler(mode, torch.device(device)) as watch:
        segmenter.compile(watch)
        with watch.timing():
            found = [(image, segmenter(image)) for image in (picture(), picture(60, 60), picture(120, 30))]
    for image, masks in found:
        expected = segmenter.in_fp32()(image)
        assert_same_masks(masks, ([mask.to_array() for mask in expected.masks], [mask.score for mask in expected]))
    account = watch.account()
    assert account["compiled"] == ["encoder", "mask filter", "upscaler"]
    assert (account["recompiled"], account["graph_breaks"]) == ([], 0)


def test_another_neck_falls_back_to_the_models_own_encoder():
    config = tiny_sam2_config()
    config.vision_config.fpn_top_down_levels = [1, 2, 3]
    model, grid = shaken(config), Grid(points_per_side=3, conf=0.1, stability=0.05)
    assert not hiera.HieraEncoder.supports(model)
    assert_same_masks(FastSam2Segmenter(model, grid)(picture()), plain_masks(model, picture(), grid))


def test_a_device_that_loses_writes_to_views_gets_the_plain_decoder(tmp_path, monkeypatch):
    monkeypatch.setattr(automatic_masks, "CHECKED_DEVICES", ("cpu",))
    folder = save_tiny_sam2(tmp_path)
    assert load_segmenter(folder, Grid(), CPU, size=None, fast=True).decoder == "fast"
    monkeypatch.setattr(torch.Tensor, "baddbmm_", torch.Tensor.baddbmm)
    assert load_segmenter(folder, Grid(), CPU, size=None, fast=True).decoder == "plain"


def test_imgsz_gives_the_masks_of_a_model_built_for_that_size(tmp_path):
    folder, grid = save_tiny_sam2(tmp_path), Grid(points_per_side=3, conf=0.0, stability=0.0, iou=1.0)
    segmenter = load_segmenter(folder, grid, CPU, size=64, fast=True)
    built = Sam2Model(tiny_sam2_config(64)).eval()
    built.load_state_dict(segmenter.model.state_dict())
    assert_same_masks(segmenter(picture()), plain_masks(built, picture(), grid))
    with pytest.raises(InputError, match="multiple of 32"):
        load_segmenter(folder, grid, CPU, size=100, fast=True)


def test_sam1_falls_back_to_its_forward_pass_and_is_prompted_only_where_it_was_not_padded(tmp_path):
    torch.manual_seed(0)
    vision = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 64, "mlp_dim": 16}
    vision |= {"output_channels": 32, "num_pos_feats": 16, "global_attn_indexes": [0], "initializer_range": 0.1}
    model = SamModel(
        SamConfig(
            vision_config=vision,
            prompt_encoder_config={"hidden_size": 32, "image_size": 64},
            mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2},
            initializer_range=0.2,
        )
    ).eval()
    processor = SamImageProcessor(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    image = picture(60, 120)

    segmenter = load_segmenter(tmp_path, Grid(1, conf=-9, stability=0, iou=1), CPU, size=None, fast=True)

    inputs = processor(images=image, return_tensors="pt")
    plain = model(pixel_values=inputs.pixel_values, input_points=torch.tensor([[[[32.0, 16.0]]]]))
    masks = processor.post_process_masks(plain.pred_masks, inputs.original_sizes, inputs.reshaped_input_sizes)[0][0]
    scores, order = plain.iou_scores.flatten().sort(descending=True)
    assert segmenter.decoder == "plain"
    assert_same_masks(segmenter(image), (masks[order].numpy(), scores.tolist()))


def test_a_model_that_takes_no_points_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match='"bert" model'):
        load_segmenter(tmp_path, Grid(), CPU, size=None, fast=True)


@pytest.mark.weights
def test_real_masks_equal_those_of_the_plain_forward_pass(test_data):
    model, grid = load_sam2(TINY), Grid(points_per_side=5, stability=0.9)
    frame = first_frame(test_data / "clips/clips/bedroom.mp4")
    assert_same_masks(FastSam2Segmenter(model, grid)(frame), plain_masks(model, frame, grid))


@pytest.mark.weights
def test_the_bedroom_has_nine_masks(test_data):
    segmenter = load_segmenter(TINY, Grid(), CPU, size=None, fast=True)
    assert len(segmenter(first_frame(test_data / "clips/clips/bedroom.mp4"))) == 9
