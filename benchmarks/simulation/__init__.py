"""Simulated agents and pull requests, run through the real gate code."""
