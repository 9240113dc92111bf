"""Comparisons of runs: which are repeats of each other, their ratios and intervals, and the table that shows them."""
