import numpy as np
import pytest
import torch
from transformers import Sam2VideoProcessor, Sam2VideoVideoProcessor

from segtui.data.circles import Circles
from segtui.errors import InputError, UnavailableError
from segtui.models.sam2 import video as sam2_video
from segtui.models.sam2.image import sam2_processor, stretch, to_pixel_values
from segtui.models.sam2.prompt import Prompt
from segtui.models.sam2.video import Sam2Tracker, load_sam2_video
from segtui.models.sam3 import mask_ops
from segtui.models.sam3 import video as sam3
from segtui.models.sam3.video import Sam3Tracker, load_sam3
from segtui.models.tracking import paint_ids
from tests.tiny_video import save_tiny_sam2_video, save_tiny_sam3

CIRCLES = Circles((96, 160), count=3, radius=12, speed=5, seed=0)
FRAMES = [CIRCLES.frame(index) for index in range(45)]
PROMPTS = {
    1: Prompt([(30, 40, 1)]),
    4: Prompt([(100, 50, 0)], box=(80, 20, 150, 70)),
    9: Prompt(mask=CIRCLES.truth(0) == 3),
}


@pytest.fixture(scope="module")
def sam2_folder(tmp_path_factory):
    return save_tiny_sam2_video(tmp_path_factory.mktemp("sam2"))


@pytest.fixture(scope="module")
def sam3_folder(tmp_path_factory):
    return save_tiny_sam3(tmp_path_factory.mktemp("sam3"))


def track(tracker, frames=FRAMES):
    """The masks, and the bytes of tensors that the session held after each frame."""
    masks, held = [], []
    for frame in frames:
        masks += tracker.step(stretch(frame, tracker.size))
        held.append(tensor_bytes(vars(tracker.session)))
    return np.stack(masks + tracker.finish()), held


def tensor_bytes(value):
    if isinstance(value, torch.Tensor):
        return value.untyped_storage().nbytes()
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else []
    return sum(map(tensor_bytes, items))


def test_pruning_changes_no_mask_and_keeps_memory_flat(sam2_folder, monkeypatch):
    pruned, held = track(Sam2Tracker(load_sam2_video(sam2_folder), PROMPTS, CIRCLES.shape))
    monkeypatch.setattr(sam2_video, "prune", lambda *_: None)
    unpruned, held_unpruned = track(Sam2Tracker(load_sam2_video(sam2_folder), PROMPTS, CIRCLES.shape))
    assert set(np.unique(pruned[41:])) == {0, 1, 4, 9}
    assert np.array_equal(pruned, unpruned)
    assert held[-1] == held[20] < held_unpruned[20] < held_unpruned[-1]


@pytest.mark.parametrize("setting", ["num_maskmem", "max_object_pointers_in_encoder"])
def test_nothing_more_could_be_pruned(sam2_folder, monkeypatch, setting):
    """This also shows that the masks of the tiny model depend on its oldest memory and its oldest pointer."""
    right, _ = track(Sam2Tracker(load_sam2_video(sam2_folder), PROMPTS, CIRCLES.shape), FRAMES[:20])
    model, prune = load_sam2_video(sam2_folder), sam2_video.prune
    shorter = type(model.config)(**{setting: getattr(model.config, setting) - 1})
    monkeypatch.setattr(sam2_video, "prune", lambda session, _, frame: prune(session, shorter, frame))
    tracker = Sam2Tracker(model, PROMPTS, CIRCLES.shape)
    if setting == "num_maskmem":
        with pytest.raises(KeyError):
            track(tracker, FRAMES[:20])
    else:
        assert not np.array_equal(track(tracker, FRAMES[:20])[0], right)


def test_masks_are_those_of_the_stock_transformers_loop(sam2_folder):
    model = load_sam2_video(sam2_folder)
    size, height, width = model.image_size, *CIRCLES.shape
    processor = Sam2VideoProcessor(sam2_processor(model.config).image_processor, Sam2VideoVideoProcessor())
    session = processor.init_video_session()
    add = processor.add_inputs_to_inference_session
    add(session, 0, 1, input_points=[[[[30, 40]]]], input_labels=[[[1]]], original_size=(height, width))
    add(session, 0, 4, input_points=[[[[100, 50]]]], input_labels=[[[0]]], input_boxes=[[[80, 20, 150, 70]]])
    add(session, 0, 9, input_masks=PROMPTS[9].mask)
    session.obj_with_new_inputs = [1, 4, 9]
    outputs = [model(session, frame=to_pixel_values(frame, size)) for frame in FRAMES]
    stock = np.stack([paint_ids(out.pred_masks[:, 0], out.object_ids, CIRCLES.shape, "cpu") for out in outputs])

    ours, _ = track(Sam2Tracker(load_sam2_video(sam2_folder), PROMPTS, CIRCLES.shape))
    assert (ours != stock).mean(axis=(1, 2)).max() < 0.002  # rounding moves a few edge pixels of a random model


def test_a_pixel_goes_to_the_surest_object():
    logits = torch.tensor([[[1.0, 3.0, -1.0]], [[2.0, 1.0, -2.0]]])
    assert paint_ids(logits, [7, 300], (1, 3), "cpu").tolist() == [[300, 7, 0]]


def test_sam3_tracks_as_the_stock_loop_does_on_the_whole_video(sam3_folder):
    tracker = Sam3Tracker(*load_sam3(sam3_folder), ["circle", "dot"], CIRCLES.shape)
    ours, held = track(tracker)

    model, processor = load_sam3(sam3_folder)
    session = processor.init_video_session(video=FRAMES)
    processor.add_text_prompt(session, ["circle", "dot"])
    for index, output in enumerate(model.propagate_in_video_iterator(session)):
        shown = processor.postprocess_outputs(session, output)
        stock = np.zeros(CIRCLES.shape, int)
        for place in shown["scores"].argsort(stable=True):
            stock[shown["masks"][place].numpy()] = shown["object_ids"][place] + 1
        assert (ours[index] != stock).mean() < 0.002
    assert len(ours) == index + 1 == len(FRAMES)
    assert set(tracker.labels().values()) == {"circle", "dot"}
    prompted = max(len(outputs["cond_frame_outputs"]) for outputs in session.output_dict_per_obj.values())
    assert prompted > model.tracker_model.config.max_cond_frame_num  # so the pruning of those was tested too
    assert max(held[33:]) < 1.05 * max(held[17:33])
    assert len(tracker.session.obj_id_to_tracker_score_frame_wise) == len(tracker.session.processed_frames) == 0


def test_sam3_warms_up_every_object_count(sam3_folder):
    model, processor = load_sam3(sam3_folder)
    tracker, counts = Sam3Tracker(model, processor, ["circle"], CIRCLES.shape, max_objects=3), set()
    model.tracker_model.memory_encoder.register_forward_pre_hook(lambda _, args: counts.add(len(args[1])))
    tracker.warm_up_object_counts(stretch(FRAMES[0], tracker.size))
    assert counts == {1, 2, 3}
    assert "run_detection" not in vars(model)


def test_sam3_refuses_a_label_that_it_would_not_read_to_the_end(sam3_folder):
    with pytest.raises(InputError, match="short noun phrase"):
        Sam3Tracker(*load_sam3(sam3_folder), ["a" * 40], CIRCLES.shape)


def test_sam3_says_how_to_get_access(monkeypatch):
    def refuse(*_, **__):
        raise UnavailableError("It cannot be downloaded.")

    monkeypatch.setattr(sam3, "load_pretrained", refuse)
    with pytest.raises(UnavailableError, match=r"gated.*huggingface.co/facebook/sam3.*hf auth login"):
        load_sam3("facebook/sam3")


def test_sam3_drops_duplicates_and_fills_holes_without_a_download():
    from transformers.models.sam3_video.modeling_sam3_video import fill_holes_in_mask_scores, nms_masks

    mask_ops.install()
    masks = torch.full((3, 21, 20), -1.0)
    masks[0, :10, :10] = masks[1, :10, :9] = masks[2, 12:, 12:] = 1
    assert nms_masks(torch.tensor([0.6, 0.9, 0.7]), masks, 0.5, 0.1).tolist() == [False, True, True]
    speckled = masks.clone()
    speckled[0, 4, 4], speckled[1, 18, 18] = -1, 1
    assert torch.equal(fill_holes_in_mask_scores(speckled[:, None], 4)[:, 0] > 0, masks > 0)
