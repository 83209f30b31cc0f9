"""The types that every layer shares: config, cases, the run record and the verdict."""
