"""`python -m segtui.worker LOCAL_RANK`, as the supervisor starts it."""

import sys

if __name__ == "__main__":
    from segtui.worker.entry import main

    sys.exit(main(int(sys.argv[1])))
