"""What SAM2 and SAM3 share on video: their interface, the pruning of their state, and their compiled parts."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from segtui.models.compiler import Compiler
from segtui.models.precision import autocast


class Tracker(Protocol):
    """Follows objects through frames that arrive one by one, or answers prompts on a single frame.

    A tracked mask is a map of object ids, 0 for the background.
    """

    size: int  # `step` and `encode` take uint8 [3, size, size]
    precision: str

    def compile(self, compiler: Compiler, *, for_answers: bool = False) -> None:
        """The parts that `step` runs, or those of `encode` and `answer`."""

    def start(self) -> None:
        """Forget everything: the next frame is the first."""

    def step(self, pixels: Tensor) -> list[np.ndarray]:
        """Track one more frame. Returns the masks that are now final, oldest first: they may lag behind."""

    def finish(self) -> list[np.ndarray]:
        """The masks that still lagged."""

    def labels(self) -> dict[int, str | None]:
        """The id of each object so far, with the text that found it."""

    def warm_up_object_counts(self, pixels: Tensor) -> None:
        """Run every number of objects that this tracker can meet."""

    def encode(self, pixels: Tensor) -> Any:
        """What all prompts on this frame share. The tracker keeps nothing of it."""

    def answer(self, encoded: Any, prompt: Any) -> np.ndarray: ...


class OpenEnded:
    """For a transformers session whose frames are dropped once used.

    A session counts its frames to scale the time encoding of its object pointers, so dropping frames would change
    the masks. This makes it behave as it does on any video of 16 frames or more.
    """

    num_frames = sys.maxsize


@contextmanager
def inference(device: torch.device, precision: str) -> Iterator[None]:
    """Autocast and not a cast model, as in Meta's code: bf16 would round the point prompts and RoPE's frequencies."""
    with torch.inference_mode(), autocast(precision, device):
        yield


def prune(session: Any, config: Any, frame: int) -> None:
    """Drop whatever forward tracking will not read after `frame`."""
    oldest_memory = frame + 2 - config.num_maskmem
    oldest_pointer = frame + 2 - config.max_object_pointers_in_encoder
    for index, outputs in session.output_dict_per_obj.items():
        prompted, tracked = outputs["cond_frame_outputs"], outputs["non_cond_frame_outputs"]
        for old in [t for t in tracked if t < min(oldest_memory, oldest_pointer)]:
            del tracked[old]
        # SAM3 promotes a frame to a prompted one now and then. It reads the memories of the latest few of those,
        # but the pointers of all.
        remembered = sorted(prompted)[-config.max_cond_frame_num :] if config.max_cond_frame_num > 0 else prompted
        for t, output in (*prompted.items(), *tracked.items()):
            unread = ["pred_masks", "high_res_masks", "object_score_logits"]
            if t < oldest_memory and t not in remembered:
                unread += ["maskmem_features", "maskmem_pos_enc"]
            for name in unread:
                output.pop(name, None)
        session.frames_tracked_per_obj[index].clear()
        session.mask_inputs_per_obj[index].clear()


def compile_tracker(model: nn.Module, compiler: Compiler) -> None:
    """Memory attention, memory encoder and mask decoder of a Sam2VideoModel or a Sam3TrackerVideoModel."""
    if compiler.mode is None:
        return
    compiler.compile("memory attention", model.memory_attention, "begin")
    compiler.compile("memory attention", model.memory_attention, "read", varies=True)
    compiler.compile("memory encoder", model.memory_encoder)
    compiler.compile("mask decoder", model.mask_decoder)
    # A compiled graph is tied to the strides and types of its inputs, and prompted frames have their own.
    model.memory_encoder.register_forward_pre_hook(_settle_memory_inputs)
    model.mask_decoder.register_forward_pre_hook(_settle_decoder_inputs, with_kwargs=True)


def _settled(x: Tensor, layout: torch.memory_format = torch.channels_last) -> Tensor:
    return x.to(torch.float32, memory_format=layout, copy=True)


def _settle_memory_inputs(_: nn.Module, args: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    features, masks = args
    return _settled(features[:1]), _settled(masks, torch.contiguous_format)  # every object is in the same frame


def _settle_decoder_inputs(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    maps = {name: _settled(kwargs[name]) for name in ("image_embeddings", "dense_prompt_embeddings")}
    return args, kwargs | maps


def paint_ids(logits: Iterable[Tensor], ids: Iterable[int], shape: tuple[int, int], device: torch.device) -> np.ndarray:
    """Mask logits [h, w] as one map of `shape`. A pixel goes to the object with the highest logit above zero."""
    best = torch.zeros(shape, device=device)
    painted = torch.zeros(shape, dtype=torch.int32, device=device)
    for one, number in zip(logits, ids, strict=True):  # one at a time: a hundred objects in 4K would take 3 GiB
        scaled = functional.interpolate(one[None, None].float(), shape, mode="bilinear")[0, 0]
        painted.masked_fill_(scaled > best, number)
        torch.maximum(best, scaled, out=best)
    return painted.cpu().numpy()
