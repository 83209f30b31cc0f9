"""The HTML report: one self-contained file in which runs, cases and trials can be explored.

Every verdict and figure is computed here in Python. The scripts in `assets/` only display them, and read the
JSON that these modules build by its keys and by the positions in its tuples.
"""
