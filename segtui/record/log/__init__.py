"""`segtui.log`. It runs inside people's own scripts, so it needs only Python 3.8."""

RUN_DIR_VARIABLE = "SEGTUI_RUN_DIR"
ATTEMPT_DIR_VARIABLE = "SEGTUI_ATTEMPT_DIR"
