"""A merge gate for AI agents that tells regression from noise."""

__version__ = "1.0.0"
