"""Calls to language and embedding models. `client.ModelClient` is the one way in, for every provider."""
