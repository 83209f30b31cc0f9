"""Language models: one way to call every provider."""
