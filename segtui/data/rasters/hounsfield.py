"""Whether a band's values are Hounsfield units, in which air is -1000, fat about -100 and soft tissue 20 to 100."""

from __future__ import annotations

from typing import Literal

import numpy as np

PADDING = -1100  # what is darker than this lies outside the scanner's field of view

# ct has air and tissue. cropped has fat, or air that was clipped, and tissue. unsure could be a part of a CT.
Units = Literal["ct", "cropped", "unsure", "other"]


def units_of(values: np.ndarray) -> Units:
    """From a sample of one band. Zeros are left out, as they are mostly padding or a background that was taken away."""
    known = values[(values > PADDING) & (values < 1e30) & (values != 0)]
    if not len(known):
        return "unsure"

    def share(low: float, high: float) -> float:
        return float(np.mean((known > low) & (known <= high)))

    def has_air_and_tissue(water: float) -> bool:
        ranges = ((PADDING, -700), (-600, -300), (-150, 250), (250, np.inf))
        air, gap, tissue, bright = (share(water + low, water + high) for low, high in ranges)
        return air > max(gap, 0.01) and tissue > max(2 * gap, bright, 0.02)

    if has_air_and_tissue(water=0):
        return "ct"
    # The noise in another scan's background has negative values too, but it is densest at zero.
    dark, near, soft = share(PADDING, -60), share(-60, 0), share(0, 120)
    if dark > max(near, 0.01) and soft > max(2.2 * near, share(250, np.inf)):
        return "cropped"
    if has_air_and_tissue(water=1024):  # as DICOM stores it, before its intercept is added
        return "other"
    tenth, median, ninth = np.percentile(known, (10, 50, 90))
    is_lung = median < -500 and share(PADDING, -700) > share(-600, -300)
    is_body = ninth < 2000 and (dark > max(near / 2, 0.002) or (known.min() < 0 and share(20, 60) > share(-20, 20)))
    is_organ = 15 < median < 200 and (tenth > median / 2 or (near > 0 and soft > 0.5))
    return "unsure" if is_lung or is_body or is_organ else "other"
