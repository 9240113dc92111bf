"""What `track` and `frame-latency` share: a clip and its true masks, loading a video model, and recording its masks."""
