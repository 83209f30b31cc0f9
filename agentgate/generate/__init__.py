"""Case generation: has a model draft new cases, or derives them from what an agent was seen to do."""
