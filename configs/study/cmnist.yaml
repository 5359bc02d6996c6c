description: >
  Colored MNIST with CoInD's partial support: each digit is seen in one or two of ten colours.
  Can DiT and MaskGIT draw it in the others?
base:
  config: cmnist
  trainer.max_steps: 4000
  model.optimizer.cooldown: 0.3
  model.evaluation: {every: 2000, samples: 2, final_samples: 16}
arms:
  dit:
  dit-quantised: {config: dit, model.conditioning.quantised: true}
  maskgit:
seeds: 10-14
compare: [dit > maskgit, dit > dit-quantised]
