"""The dashboard. It only reads run folders: closing it never touches a run."""
