"""Reading the config and case files, with errors that name the line."""
