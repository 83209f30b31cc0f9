"""Monte Carlo simulation of agents, pull requests and merges, evaluated by the gate's real statistics."""
