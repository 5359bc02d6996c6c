description: >
  Trained on at most one object, can a model draw up to eight? The arms add up one term for each object over an
  empty scene or over the null condition, or ask for the whole scene directly.
base:
  config: objects2d
  data.batch_size: 64
  trainer.max_steps: 2000
  model.conditioning: {entry: grid, embedding: mlp}
  model.backbone: {depth: 1, heads: 4, mlp_ratio: 4}
  model.optimizer: {lr: 0.006, cooldown: 0.5, weight_decay: 1.0}
  model.evaluation: {every: 1000, samples: 8, final_samples: 128}
arms:
  dit-direct: &dit {config: dit, model.objective.prediction: flow, model.sampling.eta: 0}
  dit-empty: {<<: *dit, model.sampling.compose: empty}
  dit-null: {<<: *dit, model.sampling.compose: unconditional, model.conditioning.null: 0.1}
  maskgit-empty: {config: maskgit, model.sampling.compose: empty}
  maskgit-null: {config: maskgit, model.sampling.compose: unconditional, model.conditioning.null: 0.1}
  maskgit-direct: {config: maskgit}
  ar-direct: &ar {config: ar, model.optimizer.weight_decay: 0.0}
  ar-empty: {<<: *ar, model.sampling.compose: empty}
  ar-null: {<<: *ar, model.sampling.compose: unconditional, model.conditioning.null: 0.1}
  adaln-direct: &adaln  # the layout modulates every token alike, so DiT must learn which place is meant
    <<: *dit
    model.conditioning.entry: adaln
    model.backbone.depth: 2
    model.optimizer.weight_decay: 0.1
    trainer.max_steps: 2500
  adaln-empty: {<<: *adaln, model.sampling.compose: empty}
seeds: [10, 11, 12]
compare: [dit-empty > dit-null, dit-empty > dit-direct, adaln-empty > adaln-direct]
