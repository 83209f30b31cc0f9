"""HTTP clients and the rules that all of them share."""
