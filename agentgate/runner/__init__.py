"""Running trials: the worker pool, retries and spending caps."""
