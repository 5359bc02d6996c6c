"""The factors, labels and named splits of the built-in datasets."""
