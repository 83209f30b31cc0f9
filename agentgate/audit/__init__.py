"""The audit log, bundles and their signatures."""
