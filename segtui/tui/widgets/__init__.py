"""The parts that screens are made of. Each draws a snapshot, and none reads a run itself."""
