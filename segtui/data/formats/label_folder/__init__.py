"""The folder that `segtui label` writes: a plain dataset, with a journal of the edits that its masks still lack."""
