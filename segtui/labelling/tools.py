"""What each tool does to the labels of the plane in view."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.segmentation import flood, watershed

from segtui.data.classes import IGNORE
from segtui.data.formats.label_folder.folder import Scheme
from segtui.data.formats.label_folder.stored import HIGHEST_NUMBER, Maker
from segtui.errors import InputError
from segtui.labelling.stroke import Pixel, Stroke

LEAST_OBJECT = 9  # pixels. A speck of a prediction keeps its class, but is not counted.
RIM = 3  # pixels. What is no thicker, beside an object, belongs to it.
REPLACED = 0.7  # an object that a new one covers this much of is the same object


@dataclass(frozen=True, eq=False)
class Guess:
    """What the models say of a plane, in the folder's class ids."""

    labels: np.ndarray
    numbers: np.ndarray | None  # of the objects, from a model that tells them apart
    uncounted: frozenset[int]  # classes that such a model gives no objects of, as it does the sky
    model: str


class Draft:
    """A copy of a plane's cells, which the tools change. New objects are numbered above `highest`."""

    def __init__(self, cells: np.ndarray, scheme: Scheme, guess: Guess | None = None, highest: int = 0) -> None:
        self.cells, self._scheme, self._guess, self._highest = cells.copy(), scheme, guess, highest
        self.labels, self.numbers, self.makers = self.cells
        self.model = ""  # whose shapes it has taken

    def paint(self, stroke: Stroke, class_id: int) -> None:
        """A stroke is no object, as it seldom fills one. It adds to an object of its class that it starts on."""
        covered, start = stroke.mask(self.labels.shape), stroke.points[0]
        number = self.numbers[start] if self.labels[start] == class_id else 0
        self.numbers[covered & ((self.labels != class_id) | (self.numbers == 0))] = number
        self.labels[covered], self.makers[covered] = class_id, Maker.DRAWN

    def erase(self, stroke: Stroke) -> None:
        self._set(stroke.mask(self.labels.shape), IGNORE, 0, Maker.NOBODY)

    def outline(self, stroke: Stroke, class_id: int) -> None:
        if len(stroke.points) < 3:
            raise InputError("Drag around the object to outline it.")
        self._place(stroke.enclosed(self.labels.shape), class_id, Maker.DRAWN)

    def take_mask(self, mask: np.ndarray, class_id: int, model: str) -> None:
        """A model's mask never covers what a person has drawn as another class."""
        self.model = model
        self._place(mask & ((self.makers != Maker.DRAWN) | (self.labels == class_id)), class_id, Maker.CHOSEN)

    def fill(self, pixel: Pixel, class_id: int) -> None:
        """Gives the class to the region or object there, be that labelled or only predicted."""
        region, number = self._region(pixel), int(self.numbers[pixel])
        number = (number or self._new_number()) if self._is_counted(class_id) else 0
        self._set(region, class_id, number, Maker.CHOSEN)

    def delete(self, pixel: Pixel) -> None:
        """It becomes background. Where there is no such class, or it is background already, it is unlabelled."""
        if self._scheme.background not in (None, self.labels[pixel]):
            self.fill(pixel, self._scheme.background or 0)
        elif self.labels[pixel] == IGNORE:
            raise InputError("Nothing is labelled here, and there is no class called background to give it.")
        else:
            self._set(self._region(pixel), IGNORE, 0, Maker.NOBODY)

    def merge(self, stroke: Stroke) -> None:
        """The objects under the stroke become the first of them."""
        shown = self._shown()
        crossed = shown.numbers[stroke.mask(self.labels.shape)]
        if len(numbers := np.unique(crossed[crossed > 0])) < 2:
            raise InputError("Drag from one object into another to merge them.")
        first = next((shown.numbers[point] for point in stroke.points if shown.numbers[point]), numbers[0])
        class_id = shown.labels[shown.numbers == first][0]
        self._take(shown, np.isin(shown.numbers, numbers), int(class_id), int(first))

    def split(self, stroke: Stroke) -> None:
        """The largest piece keeps the object's number."""
        shown, line, is_split = self._shown(), stroke.mask(self.labels.shape), False
        for number in np.setdiff1d(shown.numbers[line], [0]).tolist():
            whole = shown.numbers == number
            pieces, count = ndimage.label(whole & ~line)
            if count <= ndimage.label(whole)[1]:
                continue
            pieces, is_split = _grown(pieces, whole), True
            class_id = int(shown.labels[whole][0])
            for place, piece in enumerate(np.argsort(-np.bincount(pieces[whole])[1:]) + 1):
                self._take(shown, pieces == piece, class_id, shown._new_number() if place else number)
        if not is_split:
            raise InputError("Drag a line right across an object to split it.")

    def accept(self, over_original: bool = False) -> None:
        """Takes the prediction wherever no person has labelled."""
        if (guess := self._guess) is None:
            raise InputError("There is no prediction to accept yet.", "Draw a stroke on each of two classes.")
        free = np.isin(self.makers, [Maker.NOBODY, Maker.ACCEPTED, *[Maker.ORIGINAL] * over_original])
        self.model = guess.model
        self._set(free, IGNORE, 0, Maker.NOBODY)
        free &= guess.labels != IGNORE
        self.labels[free], self.makers[free] = guess.labels[free], Maker.ACCEPTED
        for class_id in np.unique(self.labels).tolist():
            if self._is_counted(class_id) and class_id not in guess.uncounted:
                self._number(class_id, guess)

    def _number(self, class_id: int, guess: Guess) -> None:
        """Makes objects of the loose pixels of a class: the model's own, and else their connected regions."""
        own = self.labels == class_id
        loose = own & (self.numbers == 0) & (self.makers != Maker.ORIGINAL)
        if guess.numbers is not None:
            found = guess.numbers * (guess.labels == class_id)
            sizes = np.bincount(found.ravel())
            self._number_parts(found * loose, 2 * np.bincount(found[loose], minlength=len(sizes)) > sizes)
            loose &= self.numbers == 0
        near = ndimage.binary_dilation(own & (self.numbers > 0), iterations=RIM)
        parts, count = ndimage.label(loose & ~near)
        beside = np.bincount(parts[ndimage.binary_dilation(near)], minlength=count + 1) > 0
        thick = np.bincount(parts[ndimage.binary_erosion(loose, iterations=RIM)], minlength=count + 1) > 0
        self._number_parts(parts, (thick | ~beside) & (np.bincount(parts.ravel()) >= LEAST_OBJECT))
        if (rims := loose & (self.numbers == 0)).any():
            self.numbers[rims] = _grown(self.numbers * own, own)[rims]

    def _number_parts(self, parts: np.ndarray, wanted: np.ndarray) -> None:
        wanted[0] = False
        numbers = np.zeros(len(wanted), np.int16)
        numbers[wanted] = self._new_number(int(wanted.sum())) + np.arange(wanted.sum())
        np.copyto(self.numbers, numbers[parts], where=wanted[parts])

    def _shown(self) -> Draft:
        """The labels, with the prediction wherever there are none."""
        shown = Draft(self.cells, self._scheme, self._guess, self._highest)
        if self._guess:
            shown.makers[shown.makers == Maker.ACCEPTED] = Maker.CHOSEN
            shown.accept()
        return shown

    def _region(self, pixel: Pixel) -> np.ndarray:
        within = self if self.labels[pixel] != IGNORE else self._shown()
        self.model = within.model
        if within.labels[pixel] == IGNORE:
            raise InputError("There is neither a label nor a prediction here.", "Draw with the brush first.")
        if number := within.numbers[pixel]:
            return np.asarray(within.numbers == number)
        alike = (within.labels == within.labels[pixel]) & (within.numbers == 0)
        if within is not self:  # a predicted region stops at what has been labelled
            alike &= self.labels == IGNORE
        return np.asarray(flood(alike.view(np.uint8), pixel, connectivity=2))

    def _take(self, shown: Draft, region: np.ndarray, class_id: int, number: int) -> None:
        if (self.labels[region] == IGNORE).any():
            self.model = shown.model
        self._set(region, class_id, number, Maker.CHOSEN)

    def _place(self, region: np.ndarray, class_id: int, maker: Maker) -> None:
        """As one new object. What is left of an object that it replaces would be a sliver, so that joins it."""
        number = 0
        if self._is_counted(class_id):
            number, alike = self._new_number(), self.numbers * (self.labels == class_id)
            sizes = np.bincount(alike.ravel())
            is_replaced = np.bincount(alike[region], minlength=len(sizes)) > REPLACED * sizes
            self.numbers[is_replaced[alike] & (alike > 0)] = number
        self._set(region, class_id, number, maker)

    def _set(self, region: np.ndarray, class_id: int, number: int, maker: Maker) -> None:
        """What a person drew stays theirs when they give it another class or object."""
        self.labels[region], self.numbers[region] = class_id, number
        self.makers[region & (self.makers != Maker.DRAWN) if maker == Maker.CHOSEN else region] = maker

    def _is_counted(self, class_id: int) -> bool:
        return self._scheme.has_objects and class_id not in (IGNORE, self._scheme.background)

    def _new_number(self, count: int = 1) -> int:
        """The first of so many."""
        first = max(self._highest, int(self.numbers.max())) + 1
        self._highest = first + count - 1
        if self._highest > HIGHEST_NUMBER:
            raise InputError(f"An image can have {HIGHEST_NUMBER:,} objects at most.", "Cut it into parts.")
        return first


def _grown(seeds: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Each pixel takes the nearest seed that it is connected to."""
    return np.asarray(watershed(np.zeros(seeds.shape, np.uint8), seeds, mask=within))
