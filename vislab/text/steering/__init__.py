"""Steering tokens and their baselines."""
