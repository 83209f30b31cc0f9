"""Project scaffolding for `agentgate init`: a first config, cases, and the GitHub workflows that run them."""
