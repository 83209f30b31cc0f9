"""Imports an Agentura project: an `agentura.yaml` and its JSONL datasets."""
