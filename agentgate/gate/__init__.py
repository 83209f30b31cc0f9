"""From a run and its baseline to a verdict, or to the trials that are still needed."""
