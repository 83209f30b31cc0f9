"""From a prompt to a baseline, and to a better prompt."""
