"""Every use of another library's private API, in one module for each library.

An upgrade can change these without notice, and tests/internals then says which one broke. Textual's are in
tui/terminal/textual_internals.py, as only the dashboard may import it, and ultralytics' in models/yolo/library.py.
"""
