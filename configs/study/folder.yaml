description: >
  DiT and MaskGIT on your own images, with the same backbone, tokenizer and training. The first pair embeds the
  condition linearly, and the second by an MLP. MaskGIT samples at a low temperature, at which it draws best.
base:
  config: folder
  trainer.max_steps: 2000  # most datasets have more cells and more detail than Shapes2D
  model.evaluation: {every: 500, samples: 4, final_samples: 32}
arms:
  dit:
  maskgit: &maskgit {config: maskgit, model.sampling.temperature: 0.3}
  dit-mlp: {config: dit, model.conditioning.embedding: mlp}
  maskgit-mlp: {<<: *maskgit, model.conditioning.embedding: mlp}
seeds: 0-4
compare: [dit > maskgit, dit-mlp > maskgit-mlp]
explain: true
