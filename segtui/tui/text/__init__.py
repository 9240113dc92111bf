"""Styled lines and columns, with no knowledge of runs."""
