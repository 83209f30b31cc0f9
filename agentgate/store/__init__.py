"""Run files and the history, on disk."""
