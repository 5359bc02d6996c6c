description: >
  A recipe for faces, on the mirror of the published corner: level 2 holds the blond men who smile.
  Both objectives get every trial.
base:
  config: celeba
  data:
    hold_out: ["gender=male,hair=blond", "gender=male,smiling=yes", "hair=blond,smiling=yes"]
    options.hair_color: true
  tokenizer: {config: patches, model.tokenizer: {dim: 45, groups: 15, knee: 1, shuffle_channels: false}}
  model.conditioning: {quantised: true, null: 0.1}
  model.evaluation: {every: 100000, samples: 1, final_samples: 16, gallery: 4}
arms:
  guided: {model.sampling.guidance: 3}
  contrast: {model.sampling: {guidance: 1.5, contrast: 1}}
  wider: &wider
    model.backbone: {width: 128, heads: 4}
    trainer.max_steps: 2000
    model.sampling.guidance: 3
grid:
  config: [dit, maskgit]
seeds: 0-4
