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

    air, gap, tissue, bright = share(PADDING, -700), share(-600, -300), share(-150, 250), share(250, np.inf)
    if air > max(gap, 0.01) and tissue > max(2 * gap, bright, 0.02):
        return "ct"
    # The noise in another scan's background has negative values too, but it is densest at zero.
    dark, near, soft = share(PADDING, -60), share(-60, 0), share(0, 120)
    if dark > max(near, 0.01) and soft > max(2.2 * near, bright):
        return "cropped"
    tenth, median, ninth = np.percentile(known, (10, 50, 90))
    is_lung = median < -500 and air > gap
    is_body = dark > max(near / 2, 0.002) and ninth < 1500
    is_organ = 15 < median < 200 and (tenth > median / 2 or (near > 0 and soft > 0.5))
    return "unsure" if is_lung or is_body or is_organ else "other"
