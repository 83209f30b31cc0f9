"""Storage on disk: run files, traces, the journals of unfinished runs, and the SQLite history."""
