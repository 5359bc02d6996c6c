"""Looking at a dataset before anything trains on it."""
