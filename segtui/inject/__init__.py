"""All that runs inside a user's own Python, which may be as old as 3.8 and has none of our libraries.

Each hooked process keeps one report in the folder that `FOLDER_VARIABLE` names, and replaces it whole.
"""

FOLDER_VARIABLE = "SEGTUI_HOOKS"
ORDER_FILE = "order"  # what a probe wants of the script; an ordinary run has none
STARTED_SUFFIX = ".started"  # under a probe, each Python that the hooks reach leaves PID.started
REQUEST_FILE = "request"  # by name, the number of the latest request for stacks, a count of tensors or a trace
IMPORT_FILE = "import"  # touched by a process that is importing, since its memory is then meant to grow
PYTHONS_FILE = "pythons"  # a line for the start and the end of each Python that no other Python started
IN_PYTHON_VARIABLE = "SEGTUI_IN_PYTHON"  # set by such a Python, so that its children write no such lines
SETTINGS_SUFFIX = ".settings"  # of a file with what a process got from argparse or Hydra
TENSORBOARD_FILE = "tensorboard"  # the supervisor reads TensorBoard's files, so calls of a writer are not to be charted
