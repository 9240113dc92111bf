"""Training a model that needs no prompt: the plan, the tiles and crops that it learns from, and its scores."""
