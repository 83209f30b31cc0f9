"""The commands and their flags. The work is imported inside each command, so `--help` stays instant."""
