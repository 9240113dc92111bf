"""The sample masks of a user's script: drawing them, keeping a history of them, and noticing a collapse."""
