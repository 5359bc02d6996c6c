"""Questions put to a trained run."""
