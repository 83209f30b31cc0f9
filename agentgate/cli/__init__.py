"""The command line. Each command parses its flags, calls a use case, prints the result and exits."""
