"""Scores of masks against their labels. Nothing here needs torch."""
