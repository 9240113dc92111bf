"""The shapes of the JSON that scripts depend on."""
