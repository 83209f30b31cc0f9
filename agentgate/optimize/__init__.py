"""Prompt optimisation: the logic behind `ab`, `pipeline improve` and `pipeline onboard`.

`ab` compares two prompts. `improvement` looks for a better prompt, and accepts it only after a test on
held-out cases. `onboard` takes a project from a prompt to its first baseline.
"""
