"""Written and continuous thoughts, on the task Points24."""
