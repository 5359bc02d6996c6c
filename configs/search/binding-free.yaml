description: >
  DiT with objects at any pixel, on the development split, with less than half of the training of `binding-free`.
base:
  config: [dit, binding, anywhere]
  data: {split: binding-dev, options: {per_cell: 600}, batch_size: 16}
  model.sampling.steps: 30
  model.evaluation: {every: 100000, samples: 1, final_samples: 4}
  trainer: {max_steps: 6000, precision: bf16-mixed}
arms:
  shift-4: {model.objective.shift: 4}
  shift-10: {model.objective.shift: 10, model.optimizer.lr: 0.005}
seeds: 0
