"""Run files and the history, on disk."""

STATE_FOLDER = ".agentgate"
