"""The parts of `pipeline onboard`, which takes a project from a prompt to a tagged baseline."""
