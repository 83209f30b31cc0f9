"""Imports an AgentCarousel project: its fixture files, `agentcarousel.toml` and mocks."""
