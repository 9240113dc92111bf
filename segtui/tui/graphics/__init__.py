"""Real pixels, in terminals that have kitty or sixel graphics."""
