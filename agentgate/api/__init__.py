"""The use cases that the CLI and the action both call."""
