"""A merge gate for AI agents that tells regression from noise."""

from agentgate.version import __version__

__all__ = ["__version__"]
