"""A model that learns from a few strokes in a fraction of a second: ridge regression on a frozen encoder's features."""
