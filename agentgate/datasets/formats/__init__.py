"""Readers for the case-file formats, one module each. They are registered in `datasets.case_files`."""
