description: >
  A recipe for faces, on the mirror of the published corner: level 2 holds the blond men who smile.
  Both objectives get as many trials. Those that differ from another only in sampling share its weights.
base:
  config: celeba
  data:
    hold_out: ["gender=male,hair=blond", "gender=male,smiling=yes", "hair=blond,smiling=yes"]
    options.hair_color: true
  model.conditioning: {quantised: true, null: 0.1}
  model.sampling.guidance: 3
  model.evaluation: {every: 100000, samples: 1, final_samples: 16, gallery: 4}
arms:
  dit-patches: &patches
    config: dit
    tokenizer: {config: patches, model.tokenizer: {dim: 45, groups: 15, knee: 1, shuffle_channels: false}}
  dit-patches-contrast: &patches-contrast {<<: *patches, model.sampling: {guidance: 1.5, contrast: 1}}
  dit-patches-wider: &wider {<<: *patches, model.backbone: {width: 128, heads: 4}, trainer.max_steps: 2000}
  dit-vq: &vq
    config: dit
    tokenizer: {config: vq, model.tokenizer: {patch: 4, dim: 8}, model.every: 3000, trainer.max_steps: 3000}
    model.optimizer.cooldown: 0.3
    trainer.max_steps: 2000
  dit-contrast-1: &contrast-1 {<<: *vq, model.sampling: {guidance: 1, contrast: 1}}
  dit-contrast-3: &contrast-3 {<<: *vq, model.sampling: {guidance: 1, contrast: 3}}
  dit-deterministic: {<<: *vq, model.sampling.eta: 0}
  dit-flow: &flow {<<: *vq, model.objective.prediction: flow}
  dit-flow-deterministic: {<<: *flow, model.sampling.eta: 0}
  dit-flow-contrast: {<<: *flow, model.sampling: {eta: 0, guidance: 1.5, contrast: 2}}
  dit-flow-guidance-6: {<<: *flow, model.sampling.guidance: 6}

  maskgit-patches: {<<: *patches, config: maskgit}
  maskgit-patches-contrast: {<<: *patches-contrast, config: maskgit}
  maskgit-patches-wider: {<<: *wider, config: maskgit}
  maskgit-vq: &masked {<<: *vq, config: maskgit}
  maskgit-contrast-1: {<<: *contrast-1, config: maskgit}
  maskgit-contrast-3: {<<: *contrast-3, config: maskgit}
  maskgit-cooler: {<<: *masked, model.sampling.temperature: 0.7}
  maskgit-more-steps: {<<: *masked, model.sampling.steps: 16}
  maskgit-guidance-2: {<<: *masked, model.sampling.guidance: 2}
  maskgit-guidance-5: {<<: *masked, model.sampling.guidance: 5}
  maskgit-cooler-guidance-6: {<<: *masked, model.sampling: {temperature: 0.7, guidance: 6}}
seeds: 0
