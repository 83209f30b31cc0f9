"""Drafting cases: with a model, or from what an agent was seen to do."""
