"""Finds a step's prediction, truth and image among the tensors that the loss's graph has saved for `backward`.

A node that only rearranges a tensor is undone by calling it, since its gradient is the inverse arrangement. So masks
that were flattened for the loss come back in the shape that the network gave them. What is in doubt is left out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

REARRANGING = {"View", "UnsafeView", "Reshape", "ReshapeAlias", "Permute", "Transpose", "T", "Squeeze", "Unsqueeze"}
COPYING = {"Clone", "ToCopy", "Alias"}
CUTTING = {"Slice", "Select"}  # undone by padding with zeros, which suits a one-hot truth and nothing else
BEFORE_THE_TRUTH = REARRANGING | COPYING | CUTTING | {"Exp", "Log", "Clamp", "Div"}
TOTALLING = {"Sum", "Add", "Pow", "Mul"}  # one of these begins the denominator of a Dice
EXCLUSIVE = {"Softmax", "LogSoftmax"}
# By kind of node: the saved tensor that holds its scores, and the score above which a class is present.
BINARY = {
    "BinaryCrossEntropyWithLogits": ("self", 0.0),
    "BinaryCrossEntropy": ("self", 0.5),
    "Sigmoid": ("result", 0.5),
    "LogSigmoid": ("self", 0.0),
}
# A network that ends in a sigmoid may be given a loss for logits. These scores then stand for its output of 0.5.
AFTER_A_SIGMOID = {"BinaryCrossEntropyWithLogits": 0.5, "LogSigmoid": 0.5, "Sigmoid": 1 / (1 + math.exp(-0.5))}
PROBABILITIES = {"LogSoftmax": methodcaller("exp"), "LogSigmoid": methodcaller("sigmoid")}
COMPILED = "CompiledFunction"
LAYERS = {"Convolution", "Addmm", "Mm", "Linear", COMPILED}
WARPING = {"Flip", "Rot90", "GridSampler2D", "GridSampler3D", "CudnnGridSampler"}
SHUFFLING = {"Index", "IndexSelect", "Gather", "Roll"}  # within a network these are undone again, but not after it
SHORTEST_SIDE, LARGEST_KERNEL, MOST_PLANES, MOST_IMAGES, MOST_LOSS_NODES = 4, 7, 32, 4, 5000


class Head(NamedTuple):
    """One output of the network that the loss looks at. Its tensors have the shape (batch, classes, *grid)."""

    scores: Any
    threshold: float | None  # None where a pixel has one class, that of the highest score
    truth: Any  # None, class ids with one plane, or a plane for each class
    ignored: int | None  # the id that the loss ignores. None unless `truth` holds ids.
    source: Any  # the node that made it
    # Where `truth` is the probabilities less the truth: what turns scores into those probabilities.
    probabilities: Callable[[Any], Any] | None = None


def kind(node: Any) -> str:
    return type(node).__name__.partition("Backward")[0]


def _inputs(node: Any) -> list[Any]:
    return [each for each, _ in node.next_functions if each is not None]


def _upstream(node: Any) -> list[Any]:
    seen, found = {node}, [node]
    for each in found:
        for source in _inputs(each):
            if source not in seen:
                seen.add(source)
                found.append(source)
    return found


def _undone(tensor: Any, nodes: Sequence[Any]) -> Any:
    for node in nodes:
        if kind(node) in REARRANGING or kind(node) in CUTTING:
            tensor = node(tensor)
    return tensor


def _signed(number: int) -> int:
    """torch gives a node's saved numbers without their signs."""
    return int((number + 2**63) % 2**64 - 2**63)


def _keeps_foreground(node: Any) -> bool:
    """Whether it cuts away no more than class 0, or the end of the batch."""
    if kind(node) not in CUTTING:
        return True
    axis = _signed(node._saved_dim)
    size = (getattr(node, "_saved_self_sym_sizes", None) or node._saved_self_sizes)[axis]
    if kind(node) == "Select":
        return bool(axis == 1 and _signed(node._saved_index) % size == size - 1 <= 1)
    start, end = _signed(node._saved_start or 0), node._saved_end
    return 0 <= start <= (axis == 1) and node._saved_step == 1 and (axis == 0 or end is None or _signed(end) >= size)


def _classes_second(nodes: Sequence[Any], class_axis: int, tensor: Any) -> Any:
    return _undone(tensor, nodes).movedim(class_axis, 1)


def _keeps_layout(node: Any) -> bool:
    """Keras adds a convolution's bias after it has moved the channels last."""
    if kind(node) == "Add":
        return kind(node.next_functions[0][0]) == "Permute"
    return kind(node) in COPYING or kind(node) in ("Sigmoid", "Clamp")


def _follows_sigmoid(node: Any) -> bool:
    node = node.next_functions[0][0]
    while kind(node) in REARRANGING | COPYING | CUTTING or kind(node).startswith("Upsample"):
        node = node.next_functions[0][0]
    return kind(node) == "Sigmoid"


def _may_be_image(tensor: Any) -> bool:
    """The first layer that learns may come after frozen ones. The widths of layers are multiples of eight."""
    return bool(tensor.is_floating_point() and tensor.shape[1] < MOST_PLANES and tensor.shape[1] % 8)


class LossGraph:
    def __init__(self, torch: Any, loss: Any, packs_tensors: bool) -> None:
        """`packs_tensors` is for an older torch, which can't say whether hooks have packed a given tensor."""
        self._torch, self._packs_tensors = torch, packs_tensors
        self._users: dict[Any, list[Any]] = {loss.grad_fn: []}
        self._ends = []  # the nodes that turn the network's outputs into probabilities
        found = [loss.grad_fn]
        for node in found:
            if kind(node) in EXCLUSIVE or kind(node) in BINARY:
                self._ends.append(node)
            elif kind(node) not in LAYERS and len(found) < MOST_LOSS_NODES:
                for source in _inputs(node):
                    found += [source] * (source not in self._users)
                    self._users.setdefault(source, []).append(node)

    def _is_packed(self, raw: Any) -> bool:
        """Unpacking would run a checkpointed part of the model again, and so change its statistics."""
        return bool(getattr(raw, "unpack_hook", self._packs_tensors))

    def _plain(self, tensor: Any) -> Any:
        base = self._torch.Tensor
        sharded = getattr(type(tensor), "__torch_dispatch__", None) is not getattr(base, "__torch_dispatch__", None)
        return None if tensor is None or sharded else tensor.as_subclass(base).detach()

    def _saved(self, node: Any, name: str) -> Any:
        raw = getattr(node, f"_raw_saved_{name}", None)
        return None if raw is None or self._is_packed(raw) else self._plain(getattr(node, f"_saved_{name}"))

    def _uses(self, node: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        """Each node that computes with this one's result, and those between the two, the latest first."""
        for user in self._users[node]:
            if kind(user) in BEFORE_THE_TRUTH:
                yield from self._uses(user, (user, *path))
            else:
                yield user, path

    def _target_ids(self, end: Any) -> tuple[Any, int] | None:
        """Of cross-entropy, repeated for each class, so that it is rearranged as the scores are."""
        for user, path in self._uses(end):
            if kind(user) in ("NllLoss", "NllLoss2D") and not CUTTING.intersection(map(kind, path)):
                scores, target = self._saved(user, "self"), self._saved(user, "target")
                if scores is not None and target is not None and target.dim():
                    ignored = _signed(user._saved_ignore_index)
                    return _undone(target.unsqueeze(1).expand_as(scores), path), ignored
        return None

    def _factors(self, end: Any) -> list[tuple[Any, Any, tuple[Any, ...]]]:
        """The tensors with no gradient that its result is multiplied by, each with the product and the way there."""
        found = []
        for user, path in self._uses(end):
            if kind(user) == "Mul" and len(edges := user.next_functions) == 2 and len(_inputs(user)) == 1:
                factor = self._saved(user, "other" if edges[1][0] is None else "self")
                if factor is not None and factor.numel() > 1:
                    found.append((factor, user, path))
        return found

    def _meets_labels(self, end: Any) -> bool:
        """Whether its result is multiplied by any: as it is, or as `log(p + eps)` in a script's own cross-entropy."""
        sums = [user for user, _ in self._uses(end) if kind(user) == "Add" and len(_inputs(user)) == 1]
        logged = any("Log" in map(kind, path) for each in sums for *_, path in self._factors(each))
        return logged or bool(self._factors(end))

    def _overlap_target(self, end: Any, scores: Any) -> Any:
        """A Dice loss sums one product, that with the truth. Of several, any could be with weights or its inverse."""
        if len(factors := self._factors(end)) != 1:
            return None
        factor, product, path = factors[0]
        if any(kind(user) != "Sum" for user, _ in self._uses(product)) or not all(map(_keeps_foreground, path)):
            return None
        if kind(end) == "Sigmoid" and not any(
            kind(user) in TOTALLING for user, _ in self._uses(end) if user is not product
        ):
            return None
        try:
            truth = _undone(factor, path)
        except (RuntimeError, IndexError):  # it was broadcast
            return None
        return truth if truth.shape == scores.shape else None

    def _difference(self, end: Any, scores: Any) -> Any:
        """The Dice loss of segmentation_models_pytorch keeps only the probabilities less the truth."""
        for user, path in self._uses(end):
            if kind(user) == "Sub" and user.next_functions[1][0] is None and not CUTTING.intersection(map(kind, path)):
                for norm in self._users[user]:
                    if kind(norm) == "LinalgVectorNorm" and (saved := self._saved(norm, "self")) is not None:
                        return _undone(saved, path) if saved.numel() == scores.numel() else None
        return None

    def _way_back(self, end: Any, shape: Any, class_axis: int | None) -> tuple[Callable[[Any], Any], Any] | None:
        """What gives a tensor of the loss the shape (batch, classes, *grid), and the node that made the scores."""
        sizes = [1 if axis == class_axis else size for axis, size in enumerate(shape)]
        forms, nodes = [self._torch.empty(sizes, device="meta").expand(shape)], []
        node = end.next_functions[0][0]
        while kind(node) in REARRANGING or _keeps_layout(node):
            nodes.append(node)
            forms.append(_undone(forms[-1], [node]))
            node = node.next_functions[0][0]
        if kind(node) == "Select" and class_axis is None:  # one channel of several
            is_map = node._saved_dim == 1 and forms[-1].dim() in (3, 4)
            return (lambda tensor: _undone(tensor, nodes).unsqueeze(1), node) if is_map else None
        # A convolution's output has its classes second. After a linear layer, the first such shape may have.
        for count in (len(nodes), *range(len(nodes))):
            if (form := forms[count]).dim() in (4, 5):
                if class_axis is None:
                    last = form.shape[-1] < SHORTEST_SIDE and form.shape[1] > LARGEST_KERNEL
                elif (last := bool(form.stride(1))) and form.stride(-1):
                    continue
                return partial(_classes_second, nodes[:count], -1 if last else 1), node
        return None

    def _head(self, end: Any) -> Head | None:
        name, threshold = BINARY.get(kind(end), ("result", None))
        if (scores := self._saved(end, name)) is None or not scores.dim() or end.next_functions[0][0] is None:
            return None
        class_axis = _signed(end._saved_dim) if threshold is None else None
        if (way := self._way_back(end, scores.shape, class_axis and class_axis % scores.dim())) is None:
            return None
        truth, ignored = (threshold is None and self._target_ids(end)) or (self._saved(end, "target"), None)
        truth = self._overlap_target(end, scores) if truth is None else truth
        probabilities = None
        if truth is None and (truth := self._difference(end, scores)) is not None:
            probabilities = PROBABILITIES.get(kind(end), methodcaller("float"))
        if kind(way[1]) == "Neg" or (kind(end), kind(way[1])) == ("LogSigmoid", "Mul"):  # its sign may be turned
            return None
        if kind(end) == "Sigmoid" and truth is None and not self._meets_labels(end):  # of a model that makes pictures
            return None
        if _follows_sigmoid(end):
            threshold = AFTER_A_SIGMOID.get(kind(end), threshold)
        scores, truth = way[0](scores), None if truth is None else way[0](truth)
        if min(scores.shape[-2:]) < SHORTEST_SIDE or (threshold is not None and scores.shape[1] > MOST_PLANES):
            return None
        if truth is not None and not truth.stride(-1) and truth.shape[-1] > 1:  # a discriminator's "real" or "fake"
            return None
        return Head(
            scores,
            threshold,
            truth if truth is None or ignored is None else truth[:, :1],
            ignored,
            way[1],
            probabilities,
        )

    def main_head(self) -> Head | None:
        """The finest. Of several alike, the one that most of the network lies behind, and so no auxiliary one."""
        heads = list(filter(None, map(self._head, self._ends)))
        if len({head.source for head in heads if kind(head.source) == "Select"}) > 1:  # a loss for each class
            heads = [head for head in heads if kind(head.source) != "Select"]
        largest = max((head.scores.numel() for head in heads), default=0)
        heads = [head for head in heads if head.scores.numel() == largest]
        several = len({head.source for head in heads}) > 1

        def rank(head: Head) -> tuple[int, bool, bool]:
            return len(_upstream(head.source)) if several else 0, head.ignored is not None, head.truth is not None

        if (main := max(heads, key=rank, default=None)) is None:
            return None
        targets = {head.truth.data_ptr() for head in heads if head.source is main.source and head.ignored is not None}
        return main if len(targets) < 2 else main._replace(truth=None, ignored=None)  # as mixup has two

    def _entering(self, node: Any, scores: Any) -> Any:
        """The input of a layer that is the first to learn."""
        if kind(node) == "Convolution":
            return self._saved(node, "input") if node.next_functions[0][0] is None else None
        if kind(node) != COMPILED or any(kind(each) != "AccumulateGrad" for each in _inputs(node)):
            return None
        if any(map(self._is_packed, node._raw_saved_tensors)):
            return None
        # A compiled graph saves its tensors in the order of their making. Only an input is of the output's size.
        for each in filter(lambda each: each is not None, map(self._plain, node.saved_tensors)):
            if each.dim() == scores.dim() and len(each) == len(scores) and max(each.shape[2:]) > LARGEST_KERNEL:
                return each if each.shape[2:] == scores.shape[2:] else None
        return None

    def images(self, head: Head) -> list[Any]:
        """What the network was given for this head, after any augmentation on the device. They all have one shape."""
        tail, node = set(), head.source
        while kind(node) not in LAYERS and (sources := _inputs(node)):
            tail.add(kind(node))
            node = sources[0]
        turned = kind(node) == "Convolution" and tail & {"Permute", "Transpose"}
        nodes = _upstream(head.source)
        if turned or tail & SHUFFLING or WARPING.intersection(map(kind, nodes)):
            return []
        scores, found = head.scores, {}
        for node in nodes:
            each = self._entering(node, scores)
            if each is not None and (each.dim(), len(each)) == (scores.dim(), len(scores)) and _may_be_image(each):
                found[each.data_ptr(), each.shape, each.stride()] = each
        best = max(found.values(), key=lambda each: (each.shape[2:] == scores.shape[2:], each.numel()), default=None)
        alike = [each for each in found.values() if best is not None and each.shape == best.shape]
        return alike if len(alike) <= MOST_IMAGES else []
