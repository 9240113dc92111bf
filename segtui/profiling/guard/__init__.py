"""Has the kernel keep a probed script, with its native code and child programs, off the files that already exist."""
