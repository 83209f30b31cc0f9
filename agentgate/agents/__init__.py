"""The ways of calling an agent."""
