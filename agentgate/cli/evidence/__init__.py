"""Keys, and making and checking bundles."""
