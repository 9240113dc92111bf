"""Measurements taken inside a worker: data wait, device use and loader memory."""
