"""Keeps secrets out of run folders."""
