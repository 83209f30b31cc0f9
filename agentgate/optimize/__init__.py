"""Trying other versions of a prompt, and finding a better one."""
