"""Models that give every pixel a class with no prompt: what `train` makes, and what `predict` and `evaluate` run."""
