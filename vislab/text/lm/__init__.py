"""Causal language models: loading, decoding and fine-tuning."""
