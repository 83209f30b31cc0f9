"""Wire formats, which translate between our types and an API's JSON and never touch the network.

This package holds the base classes and the formats that providers share. What a format reads from an agent's
own calls is in its `_reading` module.
"""
