description: Does DiT's tokenizer matter? None of these sees a held-out image, and `drivers` asks what that would change.
base: {config: dit}
arms:
  matte: {}
  matte-continuous: {tokenizer.config: matte-continuous}
  matte-no-made-up: {tokenizer.model.tokenizer.made_up: 0}
  patches: {tokenizer.config: patches}
  patches-continuous: {tokenizer.config: patches-continuous}
  per-channel: {tokenizer.config: per-channel}
  posed: {tokenizer.config: posed}
  fsq: {tokenizer.config: fsq}
  vae: {tokenizer.config: vae}
  vq: {tokenizer.config: vq}
  pixels: {tokenizer.config: pixels}
seeds: 10-19
compare:
  - matte-continuous = matte
  - matte > matte-no-made-up
  - matte > patches
  - patches-continuous = patches
  - matte > per-channel
  - posed > matte
  - vae = fsq
  - vae = vq
  - pixels = fsq
