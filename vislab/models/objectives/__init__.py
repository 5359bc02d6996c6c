"""Ways to train and sample the backbone: denoising, masked and causal."""
