description: >
  The trials behind the study `captions`, on the development split. Each kind of condition gets every trial.
base:
  config: dit
  data: {dataset: binding, split: binding-dev, options: {lattice: true}, batch_size: 64}
  tokenizer: {config: patches, model.tokenizer: {dim: 6, groups: null, codes: 16, shuffle_channels: false}}
  trainer: {max_steps: 1600, precision: 32-true}
  model.backbone: {width: 32, depth: 2, heads: 4}
  model.optimizer: {lr: 0.01, cooldown: 0.3}
  model.evaluation: {every: 100000, samples: 1, final_samples: 6}
arms:
  factors: {model.conditioning: {entry: cross-attention, 'null': 0.1}}
  random: {config: captions, model.conditioning.encoder: random}
  t5: {config: captions}
grid: {model.conditioning.embedding: [linear, mlp]}
seeds: 0
