"""Pretrained encoders, and distances in their features."""
