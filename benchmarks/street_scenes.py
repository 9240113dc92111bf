"""Drawn street photos of people who walk in groups, for `object_scenes`.

The edges between one person's clothes are as strong as those between two people, and companions often dress alike.
"""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

SKINS = ((236, 194, 168), (214, 165, 130), (172, 120, 86), (110, 72, 52))
HAIRS = ((22, 20, 20), (40, 30, 26), (84, 58, 36), (178, 148, 96), (150, 150, 150))
SHARES_OF_COUNTS = (0.28, 0.27, 0.2, 0.12, 0.07, 0.04, 0.02)  # of photos with 1 to 7 people
FEWEST_PIXELS = 1500  # a person of whom less is visible would be left out by whoever labels

Limb = tuple[tuple[np.ndarray, ...], tuple[float, ...]]  # its joints, and its radius at each


def clouds(shape: tuple[int, ...], across: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of about 0 to 1, in patches of so many pixels across."""
    coarse = rng.random([int(side / across) + 2 for side in shape], np.float32)
    return np.asarray(Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BICUBIC))


def draw_street(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An RGB photo, and the number of the person who is visible at each pixel."""
    height, width = int(rng.integers(350, 460)), int(rng.integers(440, 660))
    horizon = height * rng.uniform(0.3, 0.45)
    picture, ids = _background((height, width), horizon, rng), np.zeros((height, width), np.uint8)
    for _ in range(rng.integers(5)):
        tall = rng.uniform(22, 55)
        _person(picture, ids, 0, (rng.uniform(0, width), horizon + 0.7 * tall), tall, _colour(rng), rng)
    people: list[tuple[float, float, float, np.ndarray]] = []
    for _ in range(rng.choice(7, p=SHARES_OF_COUNTS) + 1):
        x, near, top = rng.uniform(45, width - 45), rng.uniform(205, 320), _colour(rng)
        if people and rng.random() < 0.3:
            other, other_x, _, other_top = people[-1]
            x = np.clip(other_x + rng.choice([-1, 1]) * other * rng.uniform(0.13, 0.3), 20, width - 20)
            near = np.clip(other + rng.normal(0, 14), 200, 325)
            top = other_top * rng.uniform(0.8, 1.2, 3) if rng.random() < 0.5 else top
        elif people:  # strangers mostly keep their distance
            places = rng.uniform(45, width - 45, 5)
            x = max(places, key=lambda place: min(abs(place - other[1]) for other in people))
        people.append((near, x, near * rng.uniform(0.94, 1.05), top))
    for number, (near, x, tall, top) in enumerate(sorted(people, key=lambda person: person[0]), start=1):
        _person(picture, ids, number, (x, min(horizon + 0.78 * near, height - 4 - (325 - near) / 3)), tall, top, rng)
    if rng.random() < 0.14:
        x, thick = int(rng.uniform(0, width - 14)), rng.integers(6, 15)
        picture[:, x : x + thick] = _colour(rng) * np.linspace(1.3, 0.6, thick)[:, None]
        ids[:, x : x + thick] = 0
    ids[np.bincount(ids.ravel())[ids] < FEWEST_PIXELS] = 0
    picture *= (0.7 + 0.5 * clouds(ids.shape, 200, rng))[..., None] * rng.uniform(0.92, 1.08, 3).astype(np.float32)
    blur = ImageFilter.GaussianBlur(rng.uniform(0.5, 1.2))
    photo = np.asarray(Image.fromarray(picture.clip(0, 255).astype(np.uint8)).filter(blur))
    return (photo + rng.uniform(2, 6) * rng.standard_normal(photo.shape, np.float32)).clip(0, 255).astype(np.uint8), ids


def _colour(rng: np.random.Generator, dark: float = 0.45) -> np.ndarray:
    if rng.random() < dark:
        return rng.uniform(22, 55) * rng.uniform((0.85, 0.9, 0.95), (1.1, 1.1, 1.45))
    return (rng.uniform(70, 215) + rng.normal(0, rng.choice([8, 45]), 3)).clip(15, 245)


def _background(shape: tuple[int, int], horizon: float, rng: np.random.Generator) -> np.ndarray:
    """Houses, paving, cars, trees, bicycles and posts."""
    height, width = shape

    def ink(dark: float = 0.2) -> tuple[int, ...]:
        return tuple(int(value) for value in _colour(rng, dark))

    def grey(low: int, high: int) -> tuple[int, ...]:
        return tuple(int(value) for value in rng.uniform(low, high) * rng.uniform((1, 0.97, 0.85), (1.12, 1.03, 1.03)))

    image = Image.new("RGB", (width, height), (190, 205, 228))
    pen, left, base = ImageDraw.Draw(image), -rng.uniform(0, 60), horizon + 20
    while left < width:
        right, roof, pitch, glass = left + rng.uniform(70, 260), rng.uniform(-90, 70), rng.uniform(18, 46), ink(0.8)
        pen.rectangle((left, roof, right, base), grey(80, 200) if rng.random() < 0.6 else (150, 88, 68))
        for x in np.arange(left + 8, right - pitch / 2, pitch):
            for y in np.arange(roof + 10, base - pitch, 1.4 * pitch):
                pen.rectangle((x, y, x + 0.55 * pitch, y + 0.85 * pitch), glass, (200, 200, 195))
        left = right + rng.choice([0, 0, 40])
    pen.rectangle((0, base, width, height), grey(95, 180))
    vanishing, seam = rng.uniform(0, width), grey(60, 200)
    for x in rng.uniform(-width, 2 * width, 2):
        pen.polygon([(vanishing, base), (x, height), (x + 350, height)], (84, 118, 58) if x < 0 else grey(70, 190))
    for x in np.arange(-2 * width, 3 * width, rng.uniform(90, 300)):
        pen.line((vanishing + (x - vanishing) / 8, base, x, height), seam)
    for y in base + np.geomspace(4, 300, rng.integers(12)):
        pen.line((0, y, width, y + rng.normal(0, 5)), seam)
    for y in np.sort(base + rng.uniform(0, 110, rng.integers(7, 18))):
        x, unit, kind = rng.uniform(0, width), 9 + (y - base) / 3.5, rng.integers(5)
        if kind == 0:
            paint = ink(0.4)
            pen.rounded_rectangle((x - 2 * unit, y - 2.4 * unit, x + 1.7 * unit, y - unit), unit / 2, ink(1), paint, 4)
            pen.rounded_rectangle((x - 3 * unit, y - 1.5 * unit, x + 3 * unit, y - 0.3 * unit), unit / 2, paint)
            for side in (-1.9, 1.9):
                pen.circle((x + side * unit, y - unit / 2), unit / 2, (130, 130, 130), (22, 22, 22), int(unit / 4))
        elif kind == 1:
            pen.line((x, y, x + rng.normal(0, 6), y - 6 * unit), (58, 46, 38), int(unit / 2))
            for dx, dy in rng.normal(0, 1.1 * unit, (120, 2)):
                leaves = tuple(int(value) for value in np.array([62, 96, 44]) * rng.uniform(0.4, 1.6))
                pen.circle((x + dx, y - 7 * unit + dy), unit * rng.uniform(0.15, 0.45), leaves)
        elif kind == 2:
            for side in (-1, 1):
                pen.circle((x + side * unit, y - 0.7 * unit), 0.7 * unit, None, (28, 28, 28), 2)
            pen.line(
                [(x + dx * unit, y - dy * unit) for dx, dy in ((-1, 0.7), (-0.4, 1.7), (0, 0.7), (0.8, 2))], ink(), 3
            )
        elif kind == 3:
            pen.line((x, y, x, y - 6 * unit), ink(0.7), int(unit / 5) + 1)
            pen.rectangle((x - unit / 2, y - 6.5 * unit, x + unit / 2, y - 5 * unit), ink(0))
        else:
            pen.rounded_rectangle((x, y - rng.uniform(1.5, 3.5) * unit, x + 1.3 * unit, y), unit / 4, ink(0.6))
    grain = 0.72 + 0.2 * clouds(shape, 2.5, rng) + 0.14 * clouds(shape, 11, rng) + 0.25 * clouds(shape, 60, rng)
    return np.asarray(image, np.float32) * grain[..., None]


def _person(
    picture: np.ndarray,
    ids: np.ndarray,
    number: int,
    feet: tuple[float, float],
    tall: float,
    top: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Paints one figure over what is there. Lengths are shares of its height, with y upwards from the feet."""
    turn, stride, stout = rng.uniform(0, 2 * np.pi), rng.uniform(-0.42, 0.42), rng.uniform(0.9, 1.25)
    ahead, broad, lean = np.sin(turn), abs(np.cos(turn)), rng.normal(0, 0.012)
    skin, hair = (np.array(kinds[rng.integers(len(kinds))]) * rng.uniform(0.85, 1.1) for kinds in (SKINS, HAIRS))
    trousers, shoes, bare_arms, bare_legs = _colour(rng, 0.6), _colour(rng, 0.6), rng.random() < 0.3, rng.random() < 0.2

    def at(x: float, y: float) -> np.ndarray:
        return np.array([x + lean * (y - 0.5) * 3, y])

    def swung(joint: np.ndarray, length: float, angle: float, out: float) -> np.ndarray:
        return joint + length * np.array([np.sin(angle) * ahead + out * broad, -np.cos(angle)])

    def paint(colour: np.ndarray, *limbs: Limb, patterned: bool = False) -> None:
        in_pixels = [(np.array(joints) * (tall, -tall) + feet, np.array(radii) * tall) for joints, radii in limbs]
        _paint(picture, ids, number, in_pixels, colour, patterned, rng)

    def arm(side: int) -> None:
        shoulder = at(side * (0.02 + 0.075 * broad) * stout, 0.79)
        elbow = swung(shoulder, 0.17, -side * stride, side * rng.uniform(0.08, 0.3))
        hand = swung(elbow, 0.16, -side * stride + rng.choice([0.2, 0.4, 1.5]), side * rng.uniform(-0.3, 0.1))
        paint(skin, ((shoulder, elbow, hand), (0.028, 0.024, 0.02)))
        sleeve = (shoulder, (shoulder + elbow) / 2) if bare_arms else (shoulder, elbow, hand + (elbow - hand) / 4)
        paint(top, (sleeve, (0.037 * stout, 0.032 * stout, 0.026)[: len(sleeve)]))
        if rng.random() < 0.12:
            paint(_colour(rng), ((hand - _by(0, 0.05), hand - _by(0, 0.11)), (0.045, 0.055)))

    x, y = int(feet[0]), int(feet[1])
    shadow = picture[max(0, y - int(tall / 22)) : y + int(tall / 30), max(0, x - int(tall / 4)) : x + int(tall / 4)]
    shadow *= 1 - 0.5 * np.outer(*(np.hanning(side) for side in shadow.shape[:2]))[..., None]
    pack = ((at(-0.08 * ahead, 0.75), at(-0.09 * ahead, 0.63)), (0.06, 0.072)) if rng.random() < 0.35 else None
    arm(-1)
    for side in (-1, 1):
        hip = at(side * 0.04 * broad * stout, 0.5)
        knee = swung(hip, 0.235, side * stride + 0.08, side * 0.04)
        ankle = swung(knee, 0.235, side * stride - rng.uniform(0, 0.45), side * rng.uniform(-0.05, 0.05))
        paint(skin, ((knee, ankle), (0.033, 0.02)))
        leg = (hip, knee) if bare_legs else (hip, knee, ankle + _by(0, 0.015))
        paint(trousers, (leg, (0.056 * stout, 0.041 * stout, 0.03)[: len(leg)]))
        paint(shoes, ((ankle - _by(0, 0.012), ankle + _by(0.055 * ahead, -0.02)), (0.022, 0.017)))
    paint(skin, ((at(0, 0.82), at(0.008 * ahead, 0.9)), (0.027, 0.025)))
    hem, across = rng.choice([0.56, 0.54, 0.52, 0.42]), 0.045 * broad * stout
    halves = [((at(x, 0.785), at(0.8 * x, 0.64), at(x, hem)), (0.06 * stout,) * 3) for x in (-across, 0, across)]
    paint(top, *halves, patterned=rng.random() < 0.35)
    if np.cos(turn) > 0.3 and rng.random() < 0.5:  # an open jacket
        paint(_colour(rng, 0.1), ((at(0.03 * ahead, 0.8), at(0.03 * ahead, hem - 0.02)), (0.028, 0.024)))
    head = at(0.012 * ahead, 0.93)
    nape = head + _by(-0.02 * ahead, -rng.choice([0.01, 0.01, 0.09]))
    paint(hair, ((head + _by(-0.006 * ahead, 0.015), nape), (0.053, 0.045)))
    if np.cos(turn) > -0.5:
        face = head + _by(0.018 * ahead, -0.004)
        paint(skin, ((face, face + _by(0.004 * ahead, -0.027)), (0.039, 0.032)))
        paint(
            skin * 0.35, *(((face + _by(0.015 * ahead + x * broad, 0),) * 2, (0.006, 0.006)) for x in (-0.017, 0.017))
        )
    if pack:
        strap = ((at(0.05, 0.82), at(0.06, 0.62)), (0.009, 0.009))
        paint(_colour(rng), pack if np.cos(turn) < 0.4 else strap)
    arm(1)


def _by(x: float, y: float) -> np.ndarray:
    return np.array([x, y])


def _paint(
    picture: np.ndarray,
    ids: np.ndarray,
    number: int,
    limbs: list[tuple[np.ndarray, np.ndarray]],
    colour: np.ndarray,
    patterned: bool,
    rng: np.random.Generator,
) -> None:
    """One piece of clothing or skin, lit from the left, with folds."""
    points, widest = np.concatenate([joints for joints, _ in limbs]), max(radii.max() for _, radii in limbs)
    low = np.maximum(points.min(0) - widest - 2, 0).astype(int)
    high = np.minimum(points.max(0) + widest + 3, ids.shape[::-1]).astype(int)
    if (high - low < 2).any():
        return
    stencil = Image.new("L", tuple(high - low))
    pen = ImageDraw.Draw(stencil)
    for joints, radii in limbs:
        steps = np.linspace(0, len(joints) - 1, 14 * len(joints))
        for x, y, radius in zip(
            *(np.interp(steps, range(len(joints)), v) for v in (*(joints - low).T, radii)), strict=True
        ):
            pen.circle((x, y), radius, 1)
    inside = np.asarray(stencil) > 0
    bulge = ndimage.gaussian_filter(inside.astype(np.float32), widest / 2.5, mode="constant")
    folds = 0.3 * clouds(inside.shape, 9, rng) + 0.12 * clouds(inside.shape, 3, rng)
    shade = 0.42 + 0.42 * bulge + 0.3 * widest * np.gradient(bulge, axis=1) + folds
    colours = np.broadcast_to(colour, (*inside.shape, 3))
    if patterned:
        bands = np.indices(inside.shape) // rng.integers(4, 26) % 2
        colours = np.where((bands[0] ^ (bands[1] * rng.integers(2)))[..., None], colours, _colour(rng))
    box = np.s_[low[1] : high[1], low[0] : high[0]]
    picture[box][inside], ids[box][inside] = (colours * shade[..., None])[inside], number
