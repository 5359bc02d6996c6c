"""The image datasets that have names."""
