"""`segtui.log`. It runs inside people's own scripts, so it needs only Python 3.8."""
