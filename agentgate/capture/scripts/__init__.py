"""Files that run outside agentgate, on the standard library alone."""
