description: >
  `projective` with objects at free coordinates. Trained on at most one object, can a model draw up to eight?
  Each four arms share a checkpoint. They add up one term for each object over an empty scene, or ask directly.
base:
  config: [dit, objects2d-free]
  data.batch_size: 16
  trainer.max_steps: 4000
  model.sampling.eta: 0
  model.conditioning: {class_path: vislab.models.Coordinates, init_args: {entry: grid, embedding: mlp}}
  model.optimizer: {lr: 0.006, cooldown: 0.5}
  model.evaluation: {every: 4000, samples: 1, final_samples: 64}
arms:
  local-direct: &local
    model.backbone: {class_path: vislab.models.LocalBackbone, init_args: {width: 96, depth: 1, kernel: 3, mlp_ratio: 2}}
  local-empty: {<<: *local, model.sampling.compose: empty}
  reach-direct: &reach {<<: *local, model.conditioning.reach: 0.17}  # a token hears only of nearby objects
  reach-empty: {<<: *reach, model.sampling.compose: empty}
  attention-direct: &attention {model.backbone: {width: 96, depth: 1, heads: 2, mlp_ratio: 2}}
  attention-empty: {<<: *attention, model.sampling.compose: empty}
grid: {model.sampling.steps: [1, 12]}
seeds: 11-15
compare:
  - local-empty+steps-1 > local-direct+steps-1
  - local-empty+steps-1 > attention-empty+steps-1
  - reach-empty+steps-12 > local-empty+steps-12
  - reach-empty+steps-12 > reach-direct+steps-12
