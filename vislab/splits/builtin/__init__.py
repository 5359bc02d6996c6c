"""The factors and labels of the built-in datasets."""
