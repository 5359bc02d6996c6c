description: >
  The settings of `matte` with product codes and made-up outlines, on the mirror of the published corner.
  Each arm differs from `start` in what its name says, and both objectives get every trial.
base:
  config: shapes2d-mirror
  trainer.max_steps: 1000
  model.evaluation: {every: 1000, samples: 1, final_samples: 48}
  tokenizer.model.tokenizer: {dim: 32, codes: 64, groups: 8, noise: 0.3, made_up: 0.75, colors: 16}
arms:
  start: {}
  steps-2000: {trainer.max_steps: 2000}
  noise-0.6: {tokenizer.model.tokenizer.noise: 0.6}
  dim-16: {tokenizer.model.tokenizer: {dim: 16, groups: 4, codes: 256}}
  dim-16-groups-8: {tokenizer.model.tokenizer.dim: 16}
  dim-16-groups-8-noise-0.15: {tokenizer.model.tokenizer: {dim: 16, noise: 0.15}}
grid:
  config: [dit, maskgit]
seeds: 0-4
