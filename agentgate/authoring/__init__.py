"""Writing cases and improving prompts, on top of the pipeline."""
