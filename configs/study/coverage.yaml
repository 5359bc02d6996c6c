description: >
  How many of Colored MNIST's cells must a model see in order to draw the others? Each seed draws its own splits.
base:
  config: cmnist
  trainer.max_steps: 2000
  model.optimizer.cooldown: 0.3
  model.evaluation: {every: 2000, samples: 2, final_samples: 16}
arms: [dit, maskgit]
grid: {data.coverage: [0.2, 0.4, 0.8]}
seeds: 10-14
