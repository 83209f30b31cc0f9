"""Comparing models and measuring judges."""
