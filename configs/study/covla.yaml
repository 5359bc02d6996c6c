description: >
  DiT and MaskGIT as world models of driving, at a size for two CPU cores. Right turns by day and left turns
  by night are held out. Its settings are not tuned, and have not met the real CoVLA.
base:
  config: covla
  trainer.max_steps: 1500
  model.conditioning.context: 2
  model.optimizer: {lr: 0.003, cooldown: 0.4}
  model.evaluation: {every: 500, samples: 8, final_samples: 32, gallery: 16}
  model.evaluation.encoder: facebook/dinov2-small
arms: [dit, maskgit]
seeds: [10, 11, 12]
compare: [dit > maskgit]
