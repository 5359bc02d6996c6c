description: >
  A recipe for faces, on the mirror of the published corner: level 2 holds the blond men who smile.
  Both objectives get every trial. The trials after `vq` sample its weights in other ways.
base:
  config: celeba
  data:
    hold_out: ["gender=male,hair=blond", "gender=male,smiling=yes", "hair=blond,smiling=yes"]
    options.hair_color: true
  model.conditioning: {quantised: true, null: 0.1}
  model.sampling.guidance: 3
  model.evaluation: {every: 100000, samples: 1, final_samples: 16, gallery: 4}
arms:
  patches: &patches
    tokenizer: {config: patches, model.tokenizer: {dim: 45, groups: 15, knee: 1, shuffle_channels: false}}
  wider: {<<: *patches, model.backbone: {width: 128, heads: 4}, trainer.max_steps: 2000}
  vq: &vq
    tokenizer: {config: vq, model.tokenizer: {patch: 4, dim: 8}, model.every: 3000, trainer.max_steps: 3000}
    model.optimizer.cooldown: 0.3
    trainer.max_steps: 2000
  contrast-1: {<<: *vq, model.sampling: {guidance: 1, contrast: 1}}
  contrast-3: {<<: *vq, model.sampling: {guidance: 1, contrast: 3}}
grid:
  config: [dit, maskgit]
seeds: 0
