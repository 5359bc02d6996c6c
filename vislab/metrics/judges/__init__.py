"""Judges, which read the factors off an image."""
