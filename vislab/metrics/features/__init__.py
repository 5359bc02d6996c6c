"""Pretrained encoders, and retrieval and quality in their features."""
