"""Events and their files: one writer each, whole lines, and what a metric's name stands for."""
