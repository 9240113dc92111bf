"""How a figure was obtained. Events store these numbers, so they never change."""

from __future__ import annotations

from enum import IntEnum


class Trust(IntEnum):
    """A figure from a better source replaces those from a worse, so that they never mix."""

    LINES_COUNTED = -2
    BATCHES_SEEN = -1  # by the hooks, in a job that has not trained
    STEPS_COUNTED = 0
    HOOKED = 1
    PRINTED = 2
    PASSED = 4  # to Weights & Biases or a `SummaryWriter`
    STEPPED = 5  # the hooks' own count of optimiser steps, and their loss of each
    LOGGED = 9  # that of an event which states none
