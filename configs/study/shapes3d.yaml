description: >
  DiT, MaskGIT and MaskGIT+JEPA on the 240 cells of Shapes3D, at a size for two CPU cores.
  Level 2 holds the large spheres of the last four hues.
base:
  config: shapes3d
  tokenizer: {config: vq, model.tokenizer: {dim: 16}, model.every: 6000, trainer.max_steps: 6000}
  trainer.max_steps: 6000
  model.optimizer.cooldown: 0.3
  model.evaluation: {every: 2000, samples: 1, final_samples: 16, gallery: 4, encoder: facebook/dinov2-small}
arms: [dit, maskgit, maskgit-jepa]
seeds: 10-14
compare: [dit > maskgit, maskgit-jepa > maskgit]
