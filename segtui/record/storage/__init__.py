"""A run's folder and the files in it, written so that a kill or a race leaves them whole."""
