# Objects on a lattice, one token for each place, and a recipe that learns them in under a minute on one core.
data:
  dataset: counting
  options: {lattice: true, per_cell: 150}
  batch_size: 64
tokenizer:
  config: patches
  model.tokenizer: {dim: 6, groups: null, codes: 16, shuffle_channels: false}  # one code a token
model:
  backbone: {class_path: vislab.models.HybridBackbone, init_args: {width: 48, depth: 2, heads: 4}}
  optimizer: {lr: 0.005, cooldown: 0.5}
  evaluation: {every: 600, samples: 2, final_samples: 16}
trainer: {max_steps: 2400}
