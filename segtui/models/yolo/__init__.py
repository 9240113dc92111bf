"""Models that ultralytics loads. It is an optional dependency."""
