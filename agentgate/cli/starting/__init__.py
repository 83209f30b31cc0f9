"""Starting a project and checking its files."""
