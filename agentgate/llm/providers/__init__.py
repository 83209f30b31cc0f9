"""The model providers, one module each. `base` defines what a provider is, and `registry` lists them."""
