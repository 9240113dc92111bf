"""Objects as a thing to learn: cues at each pixel, the fragments that they give, and the joining of those."""
