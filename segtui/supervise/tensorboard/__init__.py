"""Reads the event files that a job writes for TensorBoard."""
