description: >
  DiT, MaskGIT and MaskGIT+JEPA on CelebA with 8 × 8 tokens, at a size for two CPU cores. Level 2 holds the blond men
  who do not smile. Models this small draw the seen cells reliably only with classifier-free guidance, so all have it.
  The last two arms sample the same weights without it.
base:
  config: celeba
  tokenizer: {config: vq, model.tokenizer: {patch: 4, dim: 8}, model.every: 3000, trainer.max_steps: 3000}
  trainer.max_steps: 2000
  model.conditioning: {embedding: mlp, null: 0.1}
  model.optimizer.cooldown: 0.3
  model.sampling.guidance: 3
  model.evaluation: {every: 1000, samples: 8, final_samples: 96}
arms:
  dit: {config: dit, model.objective.prediction: flow}
  maskgit:
  maskgit-jepa:
  dit-unguided: {config: dit, model.objective.prediction: flow, model.sampling.guidance: 1}
  maskgit-unguided: {config: maskgit, model.sampling.guidance: 1}
seeds: 10-14
compare: [dit > maskgit, maskgit-jepa > maskgit, dit-unguided > maskgit-unguided]
