"""Checks grade an agent's replies. Each is one class that holds its options, its logic and its traits.

`base` defines those traits, and `registry` lists the classes. See docs/extending/check.md to add one.
"""
