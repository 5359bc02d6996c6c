description: A few steps of everything, to check an installation. Its figures mean nothing.
base:
  trainer.max_steps: 10
  tokenizer.config: patches
  model.evaluation: {every: 5, samples: 4, final_samples: 8, judge_steps: 10}
arms: [dit, maskgit]
seeds: [0]
compare: [dit > maskgit]
