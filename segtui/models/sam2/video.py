"""SAM2 on video: tracking objects from prompts on the first frame, and answering point prompts on single frames."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import Sam2VideoConfig, Sam2VideoInferenceSession, Sam2VideoModel

from segtui.errors import InputError
from segtui.models.compiler import Compiler
from segtui.models.hub import load_pretrained, model_folder, quiet_transformers
from segtui.models.sam2.hiera import HieraEncoder
from segtui.models.sam2.image import normalise, sam2_config
from segtui.models.sam2.memory_attention import LeanMemoryAttention
from segtui.models.sam2.prompt import Prompt
from segtui.models.tracking import OpenEnded, compile_tracker, inference, paint_ids, prune

_BOX_LABELS = [2, 3]  # SAM2 takes a box as two points with labels of their own


def load_sam2_video(
    model: str | Path, weights: str = "pretrained", device: torch.device | str = "cpu", size: int | None = None
) -> Sam2VideoModel:
    """The model in fp32 and eval mode. `size` changes the side of its input: no weight depends on that."""
    image_config = sam2_config(model)
    if weights == "random" and model_folder(model) is None:
        config = Sam2VideoConfig(vision_config=image_config.vision_config)
    else:
        config = load_pretrained(Sam2VideoConfig, model)
    if size is not None:
        config.image_size = config.prompt_encoder_config.image_size = size
        config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
        config.memory_attention_rope_feat_sizes = [size // 16] * 2
    if weights == "random":
        with quiet_transformers():
            return Sam2VideoModel(config).to(device).eval()
    return load_pretrained(Sam2VideoModel, model, config=config, dtype=torch.float32).to(device).eval()


def _as_points(prompt: Prompt, shape: tuple[int, int], size: int) -> dict[str, Tensor]:
    corners = [] if prompt.box is None else [prompt.box[:2], prompt.box[2:]]
    places = torch.tensor([*corners, *(click[:2] for click in prompt.clicks)], dtype=torch.float32)
    labels = [*_BOX_LABELS[: len(corners)], *(click[2] for click in prompt.clicks)]
    return {
        "point_coords": (places * torch.tensor([size / shape[1], size / shape[0]]))[None, None],
        "point_labels": torch.tensor([[labels]], dtype=torch.int32),
    }


class _Session(OpenEnded, Sam2VideoInferenceSession):
    pass


class Sam2Tracker:
    """A `Tracker` for `prompts`, by object id, on frames of `shape`. It takes the model over."""

    def __init__(
        self, model: Sam2VideoModel, prompts: Mapping[int, Prompt], shape: tuple[int, int], precision: str = "fp32"
    ) -> None:
        if not HieraEncoder.supports(model):
            raise InputError(
                "This model's encoder is not SAM2's Hiera.", 'Choose one such as "facebook/sam2.1-hiera-tiny".'
            )
        self.size, self.precision = int(model.image_size), precision
        self._model, self._prompts, self._shape, self._device = model, prompts, shape, model.device
        self._encoder = HieraEncoder(model)
        model.memory_attention = LeanMemoryAttention(model.memory_attention)
        grid = torch.Size([1, model.hidden_dim, *model.backbone_feature_sizes[-1]])
        position = model.vision_encoder.neck.position_encoding(grid, self._device, torch.float32)
        self._memory_position = position.flatten(2).permute(2, 0, 1)
        self._decoder_position = model.get_image_wide_positional_embeddings()
        self.start()

    def compile(self, compiler: Compiler, *, for_answers: bool = False) -> None:
        if compiler.mode is None:
            return
        with torch.inference_mode():  # its first call fills a table, which would cost a second compile
            self._encoder(torch.zeros(1, 3, self.size, self.size, device=self._device))
        compiler.compile("encoder", self, "_encoder")
        if for_answers:
            compiler.compile("mask decoder", self._model.mask_decoder)
        else:
            compile_tracker(self._model, compiler)

    def start(self, count: int | None = None) -> None:
        device = self._device
        self._frame = 0
        self.session = _Session(inference_device=device, inference_state_device=device, dtype=torch.float32)
        for number, prompt in list(self._prompts.items())[:count]:
            index = self.session.obj_id_to_idx(number)
            if prompt.mask is None:
                self.session.add_point_inputs(index, 0, _as_points(prompt, self._shape, self.size))
            else:
                mask = torch.from_numpy(prompt.mask).float()[None, None]
                mask = functional.interpolate(mask, (self.size, self.size), mode="bilinear", antialias=True)
                # The session's own copy would not wait, and MPS may read a tensor after it has been freed.
                self.session.add_mask_inputs(index, 0, (mask >= 0.5).to(device))
        self.session.obj_with_new_inputs = list(self.session.obj_ids)  # a copy, because the model empties it

    def step(self, pixels: Tensor) -> list[np.ndarray]:
        with inference(self._device, self.precision):
            features = [x.flatten(2).permute(2, 0, 1) for x in self.encode(pixels)]
            features[-1] = features[-1] - self._model.no_memory_embedding  # the model adds it where it belongs
            # The model finds the features in the session, which therefore never holds a frame.
            self.session.cache.cache_vision_features(
                self._frame, {"vision_feats": features, "vision_pos_embeds": [self._memory_position]}
            )
            output = self._model(self.session, frame_idx=self._frame)
            prune(self.session, self._model.config, self._frame)
            self._frame += 1
            return [paint_ids(output.pred_masks[:, 0], output.object_ids, self._shape, self._device)]

    def finish(self) -> list[np.ndarray]:
        return []

    def labels(self) -> dict[int, str | None]:
        return dict.fromkeys(self._prompts)

    def warm_up_object_counts(self, pixels: Tensor) -> None:
        for count in range(1, len(self._prompts) + 1):
            self.start(count)
            for _ in range(3):  # prompted, tracked, and once more because a CUDA graph is recorded on a second call
                self.step(pixels)

    def encode(self, pixels: Tensor) -> list[Tensor]:
        """The model's image embeddings, finest first."""
        with inference(self._device, self.precision):
            return self._encoder(normalise(pixels.to(self._device))[None])

    def answer(self, encoded: list[Tensor], prompt: Prompt) -> np.ndarray:
        """The best mask for the prompt, bool [H, W]."""
        places, labels = (x.to(self._device) for x in _as_points(prompt, self._shape, self.size).values())
        with inference(self._device, self.precision):
            sparse, dense = self._model.prompt_encoder(places, labels, None, None)
            masks, scores, *_ = self._model.mask_decoder(
                image_embeddings=encoded[-1],
                image_positional_embeddings=self._decoder_position,
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=dense,
                multimask_output=labels.numel() == 1,  # one click is ambiguous
                high_resolution_features=encoded[:-1],
            )
            best = masks[0].index_select(1, scores[0].argmax(-1)).float()
            return (functional.interpolate(best, self._shape, mode="bilinear")[0, 0] > 0).cpu().numpy()
