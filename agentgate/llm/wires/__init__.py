"""One module for each wire format: JSON in, JSON out, no network."""
