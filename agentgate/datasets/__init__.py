"""Loads a project: finds its config, reads its case files, and builds the cases that will be run."""
