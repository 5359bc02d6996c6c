description: >
  Does DiT bind colours to objects as well from a caption as from factors, and does that last in wordings
  that it never trained on? Every arm reads its condition by cross-attention: one token for each factor,
  a fixed random vector for each word, or the hidden states of T5-small.
base:
  config: dit
  data: {dataset: binding, options: {lattice: true}, batch_size: 64}
  tokenizer: {config: patches, model.tokenizer: {dim: 6, groups: null, codes: 16, shuffle_channels: false}}
  trainer: {max_steps: 1600, precision: 32-true}
  model.backbone: {width: 32, depth: 2, heads: 4}
  model.optimizer: {lr: 0.01, cooldown: 0.3}
  model.evaluation: {every: 100000, samples: 1, final_samples: 32}  # no evaluation but the last
arms:
  factors: {model.conditioning: {entry: cross-attention, 'null': 0.1}}
  random: {config: captions, model.conditioning.encoder: random}
  t5: {config: captions}
seeds: 10-14
compare: [factors = t5, factors > random, t5 > random]
