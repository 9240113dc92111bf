"""Presets, the workload contract and the registry. Nothing here imports torch."""
