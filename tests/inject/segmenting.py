"""Loops that train segmentation models. Each returns its weights, and the first sample of each step as it saw it."""

import hashlib
import os
import pickle
import sys

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import torch._dynamo
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

STEPS, CLASSES = 3, 4
SEEN = []

if masks := sys.modules.get("segtui.inject.masks"):  # at every step, and not only now and then

    def take(self, loss, original=masks.MaskTaker.take):
        original(self, loss)
        self.tries = 1

    masks.MaskTaker.take = take


def note(image, prediction, truth):
    SEEN.append([None if each is None else each[0].detach().float().tolist() for each in (image, prediction, truth)])


def answer(model):
    weights = b"".join(value.numpy().tobytes() for value in model.state_dict().values())
    return {"weights": hashlib.sha256(weights + torch.get_rng_state().numpy().tobytes()).hexdigest(), "seen": SEEN}


def pairs(channels=3, grid=(12, 16), classes=CLASSES, count=2 * STEPS):
    return [(torch.randn(channels, *grid), torch.randint(classes, grid)) for _ in range(count)]


def network(outputs=CLASSES, inputs=3):
    layers = [nn.Conv2d(inputs, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(*layers, nn.Conv2d(8, outputs, 1))


def train(model, step, data=None):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for image, truth in DataLoader(data or pairs(), 2, shuffle=True):
        optimizer.zero_grad()
        step(image, truth).backward()
        optimizer.step()
    return answer(model)


def with_loss(loss, *, has_truth=True, has_image=True, run=lambda model, image: model(image)):
    def loop():
        model = network()

        def step(image, truth):
            scores = run(model, image)
            note(image if has_image else None, scores.argmax(1), truth if has_truth else None)
            return loss(scores, truth)

        return train(model, step)

    return loop


def binary(loss, *, has_truth=True):
    def loop():
        model = network(1, 1)

        def step(image, truth):
            scores = model(image)
            note(image, scores[:, 0] > 0, truth if has_truth else None)
            return loss(scores, truth.float())

        return train(model, step, pairs(1, classes=2))

    return loop


def dice(probabilities, truth):
    return 1 - 2 * (probabilities * truth).sum() / (probabilities.sum() + truth.sum())


def one_hot(truth):
    return F.one_hot(truth, CLASSES).permute(0, 3, 1, 2).float()


def tversky(scores, truth):
    present = scores.sigmoid()[:, 0]
    return (present * (1 - truth)).sum() / (present * truth).sum()


def own_cross_entropy(scores, truth):
    present = scores.sigmoid()[:, 0]
    return -(truth * (present + 1e-7).log() + (1 - truth) * (1 - present + 1e-7).log()).mean()


def from_library(library, name, *arguments, **settings):
    def loss(scores, truth):
        module = __import__(f"{library}.losses").losses
        return getattr(module, name)(*arguments, **settings)(scores, truth[:, None] if library == "monai" else truth)

    return loss


def ignoring():
    model = network()

    def step(image, truth):
        truth[:, :3] = 255
        scores = model(image)
        note(image, scores.argmax(1), truth.masked_fill(truth == 255, -1))
        return F.cross_entropy(scores, truth, ignore_index=255)

    return train(model, step)


def augmented():
    """On the device, so that the loader's batch is not what the model gets."""
    model = network()

    def step(image, truth):
        image, truth = image.flip(0, 3), truth.flip(0, 2)
        scores = model(image)
        note(image, scores.argmax(1), truth)
        return F.cross_entropy(scores, truth)

    return train(model, step)


def supervised_deeply():
    """With a coarse head, and an auxiliary one that is as fine as the main one."""
    model = nn.ModuleList(
        [nn.Conv2d(3, 8, 1), network(inputs=8), nn.Conv2d(8, CLASSES, 2, 2), nn.Conv2d(8, CLASSES, 1)]
    )

    def step(image, truth):
        features = model[0](image)
        auxiliary, coarse, main = (model[index](features) for index in (3, 2, 1))
        note(image, main.argmax(1), truth)
        return sum(map(F.cross_entropy, (auxiliary, main, coarse), (truth, truth, truth[:, ::2, ::2])))

    return train(model, step)


def regions():
    """Nested ones, each with a sigmoid of its own."""
    model = network(2)

    def step(image, truth):
        scores, planes = model(image), torch.stack([truth > 0, truth > 2], 1)
        note(image, None, planes.sum(1))
        return F.binary_cross_entropy_with_logits(scores, planes.float())

    return train(model, step)


def linear_head():
    model = nn.ModuleList([nn.Conv2d(3, 8, 1), nn.Linear(8, CLASSES)])

    def step(image, truth):
        scores = model[1](model[0](image).permute(0, 2, 3, 1))
        note(image, scores.argmax(-1), truth)
        return F.cross_entropy(scores.view(-1, CLASSES), truth.view(-1))

    return train(model, step)


def frozen_encoder():
    model = nn.Sequential(nn.Conv2d(3, 8, 1).requires_grad_(False), network(inputs=8))

    def step(image, truth):
        scores = model(image)
        note(None, scores.argmax(1), truth)
        return F.cross_entropy(scores, truth)

    return train(model, step)


def unpadded():
    """As the first U-Net, whose masks cover only the middle of its images."""
    model = nn.Conv2d(3, CLASSES, 5)

    def step(image, truth):
        scores, truth = model(image), truth[:, 2:-2, 2:-2]
        note(image, scores.argmax(1), truth)
        return F.cross_entropy(scores, truth)

    return train(model, step)


def amp():
    model = network().to(memory_format=torch.channels_last)
    optimizer, scaler = torch.optim.Adam(model.parameters(), 0.01), torch.amp.GradScaler("cpu")
    for image, truth in DataLoader(pairs(), 2):
        with torch.autocast("cpu", torch.bfloat16):
            scores = model(image.contiguous(memory_format=torch.channels_last))
            loss = F.cross_entropy(scores, truth) + dice(scores.float().softmax(1), one_hot(truth))
        note(image, scores.argmax(1), truth)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return answer(model)


def compiled():
    model = network()
    fast = torch.compile(model, fullgraph=True, backend=os.environ.get("SEGTUI_TEST_BACKEND", "aot_eager"))

    def step(image, truth):
        scores = fast(image)
        note(image, scores.argmax(1), truth)
        return F.cross_entropy(scores, truth)

    return {**train(model, step), "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"]}


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()

        def training_step(self, batch):
            scores = self.network(batch[0])
            note(batch[0], scores.argmax(1), batch[1])
            return F.cross_entropy(scores, batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    module = Module()
    lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False).fit(module, DataLoader(pairs(), 2))
    return answer(module)


def hugging_face():
    from transformers import SegformerConfig, SegformerForSemanticSegmentation, Trainer, TrainingArguments

    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    model = SegformerForSemanticSegmentation(SegformerConfig(num_labels=CLASSES, **sizes))

    def noting(_, __, given, outputs):
        scores = F.interpolate(outputs.logits, given["labels"].shape[1:], mode="bilinear")
        note(given["pixel_values"], scores.argmax(1), given["labels"])

    model.register_forward_hook(noting, with_kwargs=True)
    data = [{"pixel_values": image, "labels": truth} for image, truth in pairs(grid=(32, 64))]
    arguments = TrainingArguments("trainer", num_train_epochs=1, per_device_train_batch_size=2, use_cpu=True)
    Trainer(model, arguments, train_dataset=data).train()
    return answer(model)


def monai_3d(loss="DiceLoss", **settings):
    import monai

    model = monai.networks.nets.UNet(3, 1, CLASSES, (8, 16), (2,), num_res_units=1)
    loss = getattr(monai.losses, loss)(softmax=True, to_onehot_y=True, **settings)
    data = [tuple(map(monai.data.MetaTensor, (image, truth[None]))) for image, truth in pairs(1, (12, 16, 6))]
    optimizer = torch.optim.Adam(model.parameters())
    for image, truth in monai.data.DataLoader(data, batch_size=2):
        scores = model(image)
        note(image, scores.argmax(1), truth[:, 0])
        optimizer.zero_grad()
        loss(scores, truth).backward()
        optimizer.step()
    return answer(model)


def no_masks(outputs, loss):
    def loop():
        model = network(outputs)
        return train(model, lambda image, truth: loss(model(image), image, truth))

    return loop


def predicts_by_itself(compiles):
    def loop():
        model = network().eval()
        run = torch.compile(model, backend="eager") if compiles else model
        with torch.no_grad():
            for _ in range(9):
                run(torch.rand(2, 3, 8, 8))
        leaves = [node.op for node in torch.fx.symbolic_trace(nn.Sequential(model)).graph.nodes] if compiles else []
        return {**answer(pickle.loads(pickle.dumps(model))), "leaves": leaves}

    return loop


def channels_last(scores, truth):
    """As Keras computes it."""
    probabilities = (scores.permute(0, 2, 3, 1) + torch.zeros(CLASSES)).softmax(-1)
    logs = (probabilities / probabilities.sum(-1, keepdim=True)).clamp(1e-7, 1).log()
    return -(F.one_hot(truth, CLASSES) * logs).sum(-1).mean()


def flat(scores):
    return scores.permute(0, 2, 3, 1).reshape(-1, CLASSES)


LOOPS = {
    "plain": with_loss(F.cross_entropy),
    "smoothed": with_loss(nn.CrossEntropyLoss(label_smoothing=0.1)),
    "flattened": with_loss(lambda scores, truth: F.cross_entropy(flat(scores), truth.flatten())),
    "channels_last": with_loss(channels_last),
    "soft_targets": with_loss(lambda scores, truth: F.cross_entropy(scores, one_hot(truth))),
    "dice": with_loss(lambda scores, truth: dice(scores.softmax(1).flatten(), one_hot(truth).flatten())),
    "smp_dice": with_loss(from_library("segmentation_models_pytorch", "DiceLoss", "multiclass")),
    "weighted": with_loss(lambda scores, _: (scores.softmax(1) * torch.rand(scores.shape)).sum(), has_truth=False),
    "flipped_output": with_loss(F.cross_entropy, has_image=False, run=lambda model, image: model(image).flip(3)),
    "shuffled_output": with_loss(F.cross_entropy, has_image=False, run=lambda model, image: model(image)[[1, 0]]),
    "checkpointed": with_loss(
        F.cross_entropy, has_image=False, run=lambda model, image: checkpoint(model, image, use_reentrant=False)
    ),
    "squeezed": binary(lambda scores, truth: F.binary_cross_entropy_with_logits(scores.squeeze(1), truth)),
    "selected": binary(lambda scores, truth: F.binary_cross_entropy(scores[:, 0].sigmoid(), truth)),
    "binary_dice": binary(lambda scores, truth: dice(scores.sigmoid().view(-1), truth.view(-1))),
    "smp_binary": binary(from_library("segmentation_models_pytorch", "DiceLoss", "binary")),
    "focal": binary(from_library("monai", "DiceFocalLoss", sigmoid=True)),
    "one_class_of_many": with_loss(lambda scores, truth: dice(scores.softmax(1)[:, 2], truth == 2), has_truth=False),
    "mixed_up": with_loss(
        lambda s, truth: F.cross_entropy(s, truth.flip(0)) + F.cross_entropy(s, truth), has_truth=False
    ),
    "sigmoid_twice": binary(lambda scores, truth: F.binary_cross_entropy_with_logits(scores.sigmoid()[:, 0], truth)),
    "dice_sigmoid_twice": binary(lambda scores, truth: dice(scores.sigmoid().sigmoid().view(-1), truth.view(-1))),
    "own_cross_entropy": binary(own_cross_entropy, has_truth=False),
    "tversky": binary(tversky, has_truth=False),
    "monai_3d": monai_3d,
    "monai_3d_foreground": lambda: monai_3d(include_background=False),
    "monai_3d_cross_entropy": lambda: monai_3d("DiceCELoss"),
    **{loop.__name__: loop for loop in (ignoring, augmented, supervised_deeply, regions, frozen_encoder, unpadded)},
    **{loop.__name__: loop for loop in (linear_head, amp, compiled, lightning, hugging_face)},
    "classifier": no_masks(CLASSES, lambda scores, _, truth: F.cross_entropy(scores.mean((2, 3)), truth[:, 0, 0])),
    "restorer": no_masks(3, lambda scores, image, _: F.l1_loss(scores.sigmoid(), image)),
    "discriminator": no_masks(1, lambda scores, *_: nn.BCEWithLogitsLoss()(scores, torch.ones(1).expand_as(scores))),
    "called_compiled": predicts_by_itself(True),
    "called": predicts_by_itself(False),
}
