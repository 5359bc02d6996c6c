description: >
  Does adding up seen conditions, one for each factor, draw the held-out cells better than asking for them?
  Each pair of arms shares one checkpoint. The pixel arms draw 16 × 16 images as 16 tokens.
arms:
  dit:
  dit-composed: {config: dit, model.sampling.compose: seen}
  maskgit:
  maskgit-composed: {config: maskgit, model.sampling.compose: seen}
  pixels: {config: dit, tokenizer.config: pixels, data.options.image_size: 16}
  pixels-composed: {config: dit, tokenizer.config: pixels, data.options.image_size: 16, model.sampling.compose: seen}
seeds: 10-14
compare: [dit-composed > dit, maskgit-composed > maskgit, pixels-composed > pixels]
