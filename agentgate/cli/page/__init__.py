"""The workspace page."""
