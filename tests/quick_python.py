"""`make test` has every Python that the tests start import this first.

Importing torch and transformers makes a million objects that all stay alive. The garbage collector would walk them
again and again as they come, and once more at the exit, which is two fifths of the time of a short process.
"""

import atexit
import gc
import io
import sys


def _skip_the_last_collection():
    if "torch" not in sys.modules:
        return
    # A file that was left open may need that collection to be flushed.
    files = (one for one in gc.get_objects() if type(one) in (io.BufferedWriter, io.BufferedRandom))
    names = {getattr(file, "name", None) for file in files if file.raw is not None and not file.closed}
    if names <= {"<stdout>", "<stderr>"}:
        gc.freeze()


gc.set_threshold(*gc.get_threshold()[:2], 200)  # young garbage is collected as often as ever
atexit.register(_skip_the_last_collection)
