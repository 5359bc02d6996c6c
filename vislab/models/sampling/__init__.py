"""What every objective samples with: settings, guidance, composition and the diffusion solver."""
