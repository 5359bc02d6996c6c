description: >
  Do score composition and contrast guidance help with held-out bindings? Half of the cells are seen.
  Each three arms share a checkpoint. The direct ones are those of the study `binding`.
base:
  config: binding
  model.evaluation: {every: 100000, samples: 1}  # no evaluation but the last
arms:
  dit:
  dit-composed: {config: dit, model.sampling.compose: seen}
  dit-contrast: {config: dit, model.sampling.contrast: 0.25}
  maskgit: &masked
    config: maskgit
    model.objective: {reads: vectors, mask_ratios: log-uniform}
    model.sampling: {steps: 9, temperature: 0.5}
  maskgit-composed: {<<: *masked, model.sampling.compose: seen}
  maskgit-contrast: {<<: *masked, model.sampling.contrast: 0.25}
  distance: &distance {<<: *masked, config: distance, trainer.max_steps: 1800}
  distance-composed: {<<: *distance, model.sampling.compose: seen}
  distance-contrast: {<<: *distance, model.sampling.contrast: 0.25}
grid: {data.options.diagonals: [3]}
seeds: 10-14
compare:
  - dit-composed > dit
  - dit-contrast > dit
  - maskgit-composed > maskgit
  - maskgit-contrast > maskgit
  - distance-composed > distance
  - distance-contrast > distance
