"""Runs the trials that the gate asks for: it calls the agent, retries outages, grades, and keeps to caps."""
