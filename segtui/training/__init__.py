"""The one training loop, with its schedule, its step meter, its resume file and its ranks."""
