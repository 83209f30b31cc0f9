"""The application layer: every use case, which the Python API, the command line and the action all call."""
