description: >
  DiT and MaskGIT on CelebA with 8 × 8 tokens, at a size for two CPU cores. Level 2 holds the blond men who do not
  smile. Models this small draw the seen cells reliably only with classifier-free guidance. The arms `-exact` are
  told each face's measured hair colour in place of its class, and the arms `-unguided` sample the first two without guidance.
base:
  config: celeba
  data.options.hair_color: true
  tokenizer: {config: vq, model.tokenizer: {patch: 4, dim: 8}, model.every: 3000, trainer.max_steps: 3000}
  trainer.max_steps: 2000
  model.conditioning: {quantised: true, null: 0.1}
  model.optimizer.cooldown: 0.3
  model.sampling.guidance: 6
  model.evaluation: {every: 100000, samples: 4, final_samples: 32, gallery: 32}
arms:
  dit: &dit {config: dit, model.objective.prediction: flow}
  maskgit: &maskgit {config: maskgit, model.sampling.temperature: 0.7}
  dit-exact: {<<: *dit, model.conditioning.quantised: false}
  maskgit-exact: {<<: *maskgit, model.conditioning.quantised: false}
  maskgit-jepa: {<<: *maskgit, config: maskgit-jepa}
  dit-unguided: {<<: *dit, model.sampling.guidance: 1}
  maskgit-unguided: {<<: *maskgit, model.sampling.guidance: 1}
seeds: 10-14
compare:
  - dit > maskgit
  - dit-exact > maskgit-exact
  - dit-exact > dit
  - maskgit-exact > maskgit
  - maskgit-jepa > maskgit
  - dit-unguided > maskgit-unguided
