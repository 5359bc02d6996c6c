description: >
  DiT, MaskGIT and MaskGIT+JEPA on four frames of a collision, at a size for two CPU cores. The factors are the
  striker's shape, colour, size and direction. Level 2 holds the small blue cubes. To draw the seen cells as well as DiT,
  the masked models train twice as long and sample at a lower temperature. The last arm also learns to continue a clip.
base:
  config: kubric
  data: {batch_size: 16, options: {frames: 4}}
  tokenizer: {config: vq, model.tokenizer: {dim: 8}, model.every: 4000}
  trainer.max_steps: 3000
  model.optimizer.cooldown: 0.3
  model.evaluation: {every: 1500, samples: 4, final_samples: 48, gallery: 8, encoder: facebook/dinov2-small}
arms:
  dit:
  maskgit: {config: maskgit, trainer.max_steps: 6000, model.sampling: {steps: 16, temperature: 0.6}}
  maskgit-jepa: {config: maskgit-jepa, trainer.max_steps: 6000, model.sampling: {steps: 16, temperature: 0.6}}
  dit-context: {config: dit, model.conditioning.context: 2}
seeds: 10-12
compare: [dit > maskgit, maskgit-jepa > maskgit]
