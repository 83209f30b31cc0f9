"""The gate's statistics: numbers in, numbers out, on the standard library alone."""
