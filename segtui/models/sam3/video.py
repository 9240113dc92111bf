"""SAM3: finding and tracking whatever matches text labels, in a video or in single frames."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import Sam3VideoInferenceSession, Sam3VideoModel, Sam3VideoProcessor

from segtui.errors import InputError, UnavailableError
from segtui.internals.transformers import fix_sam3_decoder_grid
from segtui.models.compiler import Compiler
from segtui.models.hub import load_pretrained
from segtui.models.sam2.image import normalise
from segtui.models.sam2.memory_attention import LeanMemoryAttention
from segtui.models.sam3 import mask_ops
from segtui.models.tracking import OpenEnded, compile_tracker, inference, prune

SAM3 = "facebook/sam3"
_TEXT_TOKENS = 32
_WARM_OBJECTS = 16  # how far a full warm-up goes when the number of objects has no limit


def load_sam3(model: str | Path, device: torch.device | str = "cpu") -> tuple[Sam3VideoModel, Sam3VideoProcessor]:
    """The model, in fp32 and eval mode, and its processor."""
    try:
        processor = load_pretrained(Sam3VideoProcessor, model)
        return load_pretrained(Sam3VideoModel, model, dtype=torch.float32).to(device).eval(), processor
    except UnavailableError as error:
        if str(model) != SAM3:
            raise
        # Mirrors and proxies hide the gate behind other errors, so this is worth saying whatever the error was.
        raise UnavailableError(
            error.message,
            f"SAM3's weights are gated: accept Meta's licence at https://huggingface.co/{SAM3}, wait for approval, "
            "and run `hf auth login` on this machine. Or set model to a folder that holds a copy.",
        ) from None


def _check_labels(processor: Sam3VideoProcessor, labels: Sequence[str]) -> None:
    for label in labels:
        tokens = len(processor.tokenizer(label, verbose=False).input_ids)
        if tokens > _TEXT_TOKENS:
            raise InputError(
                f'The label "{label[:60]}" is {tokens} tokens long, and SAM3 takes {_TEXT_TOKENS}.',
                'Use a short noun phrase such as "yellow school bus".',
            )


class _Session(OpenEnded, Sam3VideoInferenceSession):
    pass


class Sam3Tracker:
    """A `Tracker` for everything that matches `labels`, on frames of `shape`. It takes the model over.

    SAM3 watches a new object for 15 frames before it trusts it, so masks lag by as much. transformers' own streaming
    mode has no lag, but keeps the false and duplicate objects that this would have removed.
    """

    def __init__(
        self,
        model: Sam3VideoModel,
        processor: Sam3VideoProcessor,
        labels: Sequence[str],
        shape: tuple[int, int],
        precision: str = "fp32",
        max_objects: int | None = None,
    ) -> None:
        _check_labels(processor, labels)
        mask_ops.install()
        self._warm_objects = min(max_objects or _WARM_OBJECTS, model.max_num_objects)
        model.max_num_objects = max_objects or model.max_num_objects
        self.size, self.precision = int(model.config.image_size), precision
        self._model, self._processor, self._texts = model, processor, list(labels)
        self._detector, self._shape, self._device = model.detector_model, shape, model.device
        model.tracker_model.memory_attention = LeanMemoryAttention(model.tracker_model.memory_attention)
        self.start()

    def compile(self, compiler: Compiler, *, for_answers: bool = False) -> None:
        detector = self._detector
        backbone = detector.config.vision_config.backbone_config
        fix_sam3_decoder_grid(detector.detr_decoder, backbone.image_size // backbone.patch_size)
        compiler.compile("encoder", detector.vision_encoder)
        compiler.compile("detector encoder", detector.detr_encoder)
        compiler.compile("detector decoder", detector.detr_decoder)
        compiler.compile("detector masks", detector.mask_decoder)
        if for_answers:
            compiler.compile("text encoder", detector.text_encoder)
        else:
            compiler.compile("tracker neck", self._model.tracker_neck)
            compile_tracker(self._model.tracker_model, compiler)

    def start(self) -> None:
        self._frame = 0
        self._lagging: deque[Any] = deque()
        self._labels: dict[int, str | None] = {}
        self.session = _Session(
            video_height=self._shape[0],
            video_width=self._shape[1],
            inference_device=self._device,
            inference_state_device=self._device,
            video_storage_device=self._device,
            dtype=torch.float32,
        )
        self._processor.add_text_prompt(self.session, self._texts)

    def step(self, pixels: Tensor) -> list[np.ndarray]:
        with inference(self._device, self.precision):
            self.session.add_new_frame(self._normalised(pixels), self._frame)
            output = self._model(self.session, frame_idx=self._frame)
        self.session.hotstart_removed_obj_ids.update(output.removed_obj_ids)
        self._lagging.append(output)
        self._prune()
        self._frame += 1
        return [self._paint(self._lagging.popleft())] if len(self._lagging) >= self._model.hotstart_delay else []

    def finish(self) -> list[np.ndarray]:
        return [self._paint(self._lagging.popleft()) for _ in range(len(self._lagging))]

    def labels(self) -> dict[int, str | None]:
        return dict(self._labels)

    def warm_up_object_counts(self, pixels: Tensor) -> None:
        """The detector decides how many objects there are, so it is swapped for one that finds `count` stripes."""
        side = self._model.low_res_mask_size
        rows = torch.arange(side, device=self._device)[None, :, None].expand(1, side, side)
        try:
            for count in range(1, self._warm_objects + 1):
                stripes = rows * count // side == torch.arange(count, device=self._device)[:, None, None]
                found = {
                    "bbox": torch.zeros(count, 4, device=self._device),
                    "mask": torch.where(stripes, 10.0, -10.0),
                    "scores": torch.ones(count, device=self._device),
                }
                self.start()
                for _ in range(3):  # found, tracked, and once more because a CUDA graph is recorded on a second call
                    self._model.run_detection = lambda found=found, **_: {0: found}
                    self.step(pixels)
                    found = {name: values[:0] for name, values in found.items()}
        finally:
            vars(self._model).pop("run_detection", None)

    def encode(self, pixels: Tensor) -> Any:
        with inference(self._device, self.precision):
            return self._detector.get_vision_features(pixel_values=self._normalised(pixels))

    def answer(self, encoded: Any, prompt: str) -> np.ndarray:
        """Everything that matches the text, bool [H, W]."""
        text = self._processor.tokenizer(prompt, return_tensors="pt", padding="max_length", max_length=_TEXT_TOKENS)
        text = text.to(self._device)
        with inference(self._device, self.precision):
            found = self._detector(vision_embeds=encoded, input_ids=text.input_ids, attention_mask=text.attention_mask)
            scores = found.pred_logits[0].sigmoid() * found.presence_logits[0].sigmoid()
            union = torch.zeros(self._shape, dtype=torch.bool, device=self._device)
            for mask in found.pred_masks[0, scores > self._model.score_threshold_detection]:
                union |= functional.interpolate(mask[None, None].float(), self._shape, mode="bilinear")[0, 0] > 0
            return union.cpu().numpy()

    def _normalised(self, pixels: Tensor) -> Tensor:
        video = self._processor.video_processor
        return normalise(pixels.to(self._device), video.image_mean, video.image_std)[None]

    def _prune(self) -> None:
        session = self.session
        prune(session, self._model.tracker_model.config, self._frame)
        session.processed_frames.clear()
        # The model deep-copies these histories on every frame, so they cost time as well as memory.
        session.obj_id_to_tracker_score_frame_wise.clear()
        session.suppressed_obj_ids.clear()
        enough = max(self._model.hotstart_unmatch_thresh, self._model.hotstart_dup_thresh)
        for frames in (*session.unmatched_frame_inds.values(), *session.overlap_pair_to_frame_inds.values()):
            del frames[enough:]  # only whether they reach a threshold matters

    @torch.inference_mode()
    def _paint(self, output: Any) -> np.ndarray:
        """Objects of one label never overlap. Where those of two do, the surer one is on top."""
        shown = self._processor.postprocess_outputs(self.session, output)
        painted = torch.zeros(self._shape, dtype=torch.int32, device=self._device)
        for index in shown["scores"].argsort(stable=True).tolist():
            painted.masked_fill_(shown["masks"][index], int(shown["object_ids"][index]) + 1)
        for label, numbers in shown["prompt_to_obj_ids"].items():
            self._labels.update({number + 1: label for number in numbers})
        return painted.cpu().numpy()
