"""Scripts that run inside the user's own interpreter."""
