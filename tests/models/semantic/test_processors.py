"""Each model sees what its own image processor would give it."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from segtui.inference.tiling import predict
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.checkpoint import load_checkpoint, save_checkpoint
from segtui.models.semantic.loading import load_semantic
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import SmpNetwork
from segtui.models.semantic.objective import ClassObjective
from segtui.models.semantic.pretrained import BaseModel
from tests.predictions import scene
from tests.tiny_semantic import CLASSES, OUTPUTS, save_tiny_dino, save_tiny_segformer


def save_segformer(folder):
    transformers.SegformerImageProcessor(size={"height": 64, "width": 96}).save_pretrained(folder)
    return save_tiny_segformer(folder, ("a", "b", "c"))


def save_dpt(folder):
    """As in the published one, the config gives another size than the processor."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
    layers = {"num_hidden_layers": 4, "num_attention_heads": 2, "backbone_out_indices": [0, 1, 2, 3]}
    config = transformers.DPTConfig(**sizes, **layers, image_size=64, num_labels=3, initializer_range=0.2)
    torch.manual_seed(0)
    transformers.DPTForSemanticSegmentation(config).save_pretrained(folder)
    transformers.DPTImageProcessor(size={"height": 96, "width": 96}).save_pretrained(folder)
    return folder


def grainy(shape):
    return (scene(0, shape) * 0.7 + np.random.default_rng(0).integers(0, 76, (*shape, 3))).astype(np.uint8)


@pytest.mark.parametrize("shape", [(120, 200), (301, 110), (100, 900)])
@pytest.mark.parametrize("save", [save_segformer, save_dpt])
def test_a_published_model_gives_the_masks_of_its_own_processor(tmp_path, save, shape):
    model, image, seen = load_semantic(save(tmp_path)), grainy(shape), []
    processor, published = transformers.AutoImageProcessor.from_pretrained(tmp_path), model.network.model
    inputs = processor(Image.fromarray(image), return_tensors="pt")
    with torch.no_grad():
        (theirs,) = processor.post_process_semantic_segmentation(published(**inputs), [shape])
    published.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    ours = predict(model, image).labels
    torch.testing.assert_close(seen[0], inputs["pixel_values"], atol=0.03, rtol=0)  # the processor rounds to 8 bits
    assert len(np.unique(ours)) > 1 and (ours == theirs.numpy()).mean() > 0.99


def test_a_frozen_encoder_gets_its_own_mean_and_deviation_and_its_checkpoint_keeps_them(tmp_path):
    processor = transformers.BitImageProcessor(image_mean=[0.5, 0.4, 0.3], image_std=[0.1, 0.2, 0.3])
    processor.save_pretrained(save_tiny_dino(tmp_path / "dino"))
    network = BaseModel.find(str(tmp_path / "dino"), True).load(3, OUTPUTS, 16, (4, 8, 8))
    save_checkpoint(SemanticModel(Preprocessing(), network, ClassObjective(CLASSES)), tmp_path / "saved", {})
    theirs = processor(Image.fromarray(scene(0)), do_resize=False, do_center_crop=False, return_tensors="pt")
    pixels = torch.from_numpy(scene(0)).permute(2, 0, 1)[None] / 255
    for each in (network, load_checkpoint(tmp_path / "saved").network):
        torch.testing.assert_close(each.encoder.as_photo(pixels), theirs["pixel_values"])


def test_a_timm_encoder_gets_its_own_too():
    assert SmpNetwork("unet", "tf_mobilenetv3_small_minimal_100", 3, 2).mean.flatten().tolist() == [0.5] * 3
