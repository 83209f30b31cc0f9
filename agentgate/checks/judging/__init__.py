"""Checks that ask a model: the judge, and similarity by embeddings."""
