"""Why a job died: which of its processes failed first, of what, and what to try."""
