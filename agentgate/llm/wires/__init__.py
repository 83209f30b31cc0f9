"""Wire formats, which translate between our types and an API's JSON and never touch the network.

This package holds the base classes and OpenAI's two formats, which many providers share. A format that only
one provider speaks is in that provider's module.
"""
