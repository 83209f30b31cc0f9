"""Measures what reusing model calls saves and what it misses. Run it with `python -m benchmarks.reuse`."""
