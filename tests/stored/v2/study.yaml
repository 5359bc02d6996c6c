base:
  config: standard
  data.options: {per_cell: 10, image_size: 16}
  trainer: {max_steps: 2, precision: 32-true}
  tokenizer.trainer.max_steps: 2
  tokenizer.model.tokenizer.codes: 16
  model.backbone: {width: 8, depth: 1, heads: 2}
  model.evaluation: {every: 2, samples: 1, final_samples: 1, judge_steps: 1}
arms: [dit, maskgit]
compare: [dit > maskgit]
probes: {decode: {n: 2}}
