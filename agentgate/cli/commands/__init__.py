"""One module for each command, holding its flags, help and body. `cli/main.py` registers them."""
