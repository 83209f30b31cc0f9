"""Looking at an agent's own calls."""
