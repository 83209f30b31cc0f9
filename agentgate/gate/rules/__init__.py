"""The gate's rules, one to a module. Each reads a `RunPairing` and adds reasons or asks for more trials."""
