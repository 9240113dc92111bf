"""The screen of `segtui label`, and the ways into it."""
