"""The scripts that `worker_pool` runs inside the user's own Python or Node."""
