"""Folds a run's events into the state and the result that every view shows."""
