"""What every objective samples with: settings, noise, guidance, composition and the diffusion solver."""
