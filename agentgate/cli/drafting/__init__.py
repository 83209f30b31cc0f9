"""Measuring a suite and drafting cases."""
