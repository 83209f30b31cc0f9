"""GitHub's REST API, its artifact service and the runner's files."""
