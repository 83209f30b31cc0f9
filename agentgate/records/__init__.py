"""The data types that all layers share: cases, replies, trials, runs, policies and decisions.

Most of them are stored in files, so their field names and enum values must not change.
"""
