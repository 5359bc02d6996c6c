description: >
  The default tokenizer and length for ordinary pictures. Each arm differs from `start` in what its name says,
  and both objectives get every trial. Run it on each dataset that docs/results.md lists for tuning.
base:
  config: folder
  tokenizer.config: patches
  trainer.max_steps: 1000
  model.evaluation: {every: 100000, samples: 1, final_samples: 16}
arms:
  start: {tokenizer.model.tokenizer: {dim: 32, groups: 4, codes: 128}}
  groups-8: {tokenizer.model.tokenizer: {dim: 32, groups: 8, codes: 64}}
  dim-64: {tokenizer.model.tokenizer: {dim: 64, groups: 16, codes: 64}}
  groups-8-steps-2000: {tokenizer.model.tokenizer: {dim: 32, groups: 8, codes: 64}, trainer.max_steps: 2000}
  vq: {tokenizer: {config: vq, model.tokenizer.dim: 16, model.every: 3000, trainer.max_steps: 3000}}
grid:
  config: [dit, maskgit]
seeds: 0-4
