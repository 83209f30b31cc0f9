"""Makes the model calls for the checks in `checks.model_graded`: asking judges and comparing embeddings."""
