"""The first of SAM2's masks, by the decoder's own weights but with channels last throughout.

`Sam2MaskDecoder.forward` moves between two memory layouts, and those copies are half of a training step on cached
embeddings. Its 2 x 2 transposed convolutions do not overlap, so here they are matrix products on the tokens.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.nn import functional
from transformers import Sam2Model


def first_mask_logits(model: Sam2Model, embeddings: Sequence[torch.Tensor], prompts: torch.Tensor) -> torch.Tensor:
    """Logits [B, 1, S/4, S/4] for one box [B, 1, 4] or point [B, 1, 2] an image, as the model gives in train mode."""
    decoder, (fine, middle, coarse) = model.mask_decoder, embeddings
    batch, _, height, width = coarse.shape
    if prompts.shape[-1] == 4:
        sparse, _ = model.prompt_encoder(None, None, prompts, None)
    else:
        sparse, _ = model.prompt_encoder(prompts[:, :, None], torch.ones_like(prompts[..., :1]).int(), None, None)
    learnt = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
    image = coarse.permute(0, 2, 3, 1).contiguous() + model.prompt_encoder.no_mask_embed.weight
    tokens, image = decoder.transformer(
        point_embeddings=torch.cat([learnt.expand(batch, 1, -1, -1), sparse], dim=2),
        image_embeddings=image.permute(0, 3, 1, 2),
        image_positional_embeddings=model.get_image_wide_positional_embeddings(),
        attention_similarity=None,
    )

    # Each doubling adds a row and a column axis within the token: [B, H, W, 2, 2, C], then [B, H, W, 2, 2, 2, 2, C].
    middle = middle.reshape(batch, -1, height, 2, width, 2).permute(0, 2, 4, 3, 5, 1)
    fine = fine.reshape(batch, -1, height, 2, 2, width, 2, 2).permute(0, 2, 5, 3, 6, 4, 7, 1)
    norm = decoder.upscale_layer_norm
    features = _double(image.reshape(batch, height, width, -1), decoder.upscale_conv1) + middle
    features = decoder.activation(
        functional.layer_norm(features, norm.normalized_shape, norm.weight, norm.bias, norm.eps)
    )
    features = decoder.activation(_double(features, decoder.upscale_conv2) + fine)
    classifier = decoder.output_hypernetworks_mlps[0](tokens[:, :, 2])
    logits = (features.flatten(1, -2) @ classifier.mT).view(features.shape[:-1])
    return logits.permute(0, 1, 3, 5, 2, 4, 6).reshape(batch, 1, 4 * height, 4 * width)


def _double(features: torch.Tensor, convolution: torch.nn.ConvTranspose2d) -> torch.Tensor:
    weight = convolution.weight.permute(2, 3, 1, 0).flatten(0, 2)
    return functional.linear(features, weight, convolution.bias.repeat(4)).unflatten(-1, (2, 2, -1))
