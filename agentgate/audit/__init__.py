"""The tamper-evident audit log of contract evaluations, and signed bundles of a run with its inputs."""
