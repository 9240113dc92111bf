import torch
from torch.nn import functional
from transformers import BeitConfig

from segtui.models.semantic.networks import build_network
from segtui.models.semantic.pretrained import BaseModel
from tests.tiny_semantic import OUTPUTS


@torch.no_grad()
def test_a_model_of_one_size_sees_a_small_image_as_it_did_in_training(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 1, "intermediate_size": 8}
    BeitConfig(**sizes, image_size=64, out_indices=[1, 2, 3, 4]).save_pretrained(tmp_path)
    trained = BaseModel.find(str(tmp_path), pretrained=False).load(3, OUTPUTS, 1, ()).eval()
    opened = build_network(trained.architecture, 3, 2).eval()
    opened.load_state_dict(trained.state_dict())
    small = torch.rand(1, 3, 30, 40, generator=torch.Generator().manual_seed(0))
    assert opened(small).equal(trained(functional.pad(small, (0, 24, 0, 34)))[:, :, :30, :40])
