"""Tracking FPS against the stock transformers loop: SAM2.1 tiny on the black swan, from its first mask.

The two take turns on each frame, so that a machine whose speed drifts treats both alike. Each is timed from a decoded
frame to a full-size mask in host memory.
"""

from __future__ import annotations

import argparse
import statistics
from functools import partial

import numpy as np
from transformers import Sam2VideoProcessor

from benchmarks.harness import Figure, finish, test_data
from segtui.data.masks import read_mask
from segtui.data.video import read_frames
from segtui.metrics.overlap import mask_iou
from segtui.models.hub import load_pretrained
from segtui.models.sam2.image import stretch
from segtui.models.sam2.prompt import Prompt
from segtui.models.sam2.video import Sam2Tracker, load_sam2_video
from segtui.models.tracking import inference
from segtui.worker.device import select_device
from segtui.worker.timing import timed

MODEL = "facebook/sam2.1-hiera-tiny"
FULL_MEMORY = 7  # from this frame on, memory attention reads all seven memories


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=12)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device, swan = select_device(arguments.device), test_data() / "blackswan"
    precision = "bf16" if device.type == "cuda" else "fp32"
    frames, first = list(read_frames(swan / "frames", arguments.frames)), read_mask(swan / "masks" / "00000.png") > 0

    tracker = Sam2Tracker(load_sam2_video(MODEL, device=device), {1: Prompt(mask=first)}, first.shape, precision)
    model, processor = load_sam2_video(MODEL, device=device), load_pretrained(Sam2VideoProcessor, MODEL)

    def ours(frame: np.ndarray) -> np.ndarray:
        return tracker.step(stretch(frame, tracker.size))[0]

    def stock(session: object, frame: np.ndarray) -> np.ndarray:
        inputs = processor(images=frame, device=device, return_tensors="pt")
        with inference(device, precision):
            logits = model(inference_session=session, frame=inputs.pixel_values[0]).pred_masks
        return processor.post_process_masks([logits], inputs.original_sizes)[0][0, 0].cpu().numpy()

    for some in (frames[:1] if device.type == "cpu" else frames, frames):  # the first pass is the warm-up
        tracker.start()
        session = processor.init_video_session(inference_device=device)
        processor.add_inputs_to_inference_session(session, frame_idx=0, obj_ids=1, input_masks=first)
        our_s, stock_s, agreement = [], [], []
        for frame in some:
            our_mask, our_time = timed(partial(ours, frame), device)
            stock_mask, stock_time = timed(partial(stock, session, frame), device)
            our_s.append(our_time)
            stock_s.append(stock_time)
            agreement.append(mask_iou(our_mask, stock_mask))

    settled = [theirs / mine for mine, theirs in zip(our_s[FULL_MEMORY:], stock_s[FULL_MEMORY:], strict=True)]
    finish(
        "track_speed",
        Figure("FPS over the stock loop's", sum(stock_s) / sum(our_s), at_least=1.0),
        Figure("lowest IoU with the stock loop's mask", min(agreement), at_least=0.99),
        device=str(device),
        frames=len(frames),
        fps={"segtui": len(frames) / sum(our_s), "stock": len(frames) / sum(stock_s)},
        ratio_with_full_memory=statistics.median(settled) if settled else None,
        seconds={"segtui": np.round(our_s, 3).tolist(), "stock": np.round(stock_s, 3).tolist()},
    )


if __name__ == "__main__":
    main()
