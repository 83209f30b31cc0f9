"""The gate's use of tapes: which are kept and played, and what their replays show.

Tapes are played before any live trial. `review` is the entry point, and `renewal` the part for merges.
"""
