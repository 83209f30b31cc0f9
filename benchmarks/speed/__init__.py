"""Whole processes timed side by side with pydantic-evals."""
