"""The speed benchmark: times whole agentgate processes, alone and side by side with pydantic-evals."""
