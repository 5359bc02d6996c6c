"""Composing language models by adding their logits."""
