"""What measures a training step: a script's profile, the probes' engine and forecasts, and loader memory."""
