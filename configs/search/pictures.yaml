description: >
  The default tokenizer for ordinary pictures, against the same without each of its two devices, and against
  a learned one. Both objectives get every trial. docs/results.md lists the datasets to run it on.
base:
  config: folder
  tokenizer.config: patches
  model.evaluation: {every: 100000, samples: 1, final_samples: 8}
arms:
  patches: {}
  uncompressed: {tokenizer.model.tokenizer.knee: 10}
  unshuffled: {tokenizer.model.tokenizer.shuffle_channels: false}
  vq: {tokenizer: {config: vq, model.tokenizer.dim: 16, model.every: 3000, trainer.max_steps: 3000}}
grid:
  config: [dit, maskgit]
seeds: 0-4
