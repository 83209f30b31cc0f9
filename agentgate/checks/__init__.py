"""Checks and contracts: pure functions of one reply."""
