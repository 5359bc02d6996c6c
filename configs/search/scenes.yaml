description: >
  The recipe of the scene studies on their development splits, with and without the backbone's convolutions.
base:
  config: binding
  model.evaluation: {every: 100000, samples: 1, final_samples: 8}
arms:
  dit-counting: &dit {config: dit, model.objective.prediction: velocity, data: &counting {dataset: counting, split: counting-dev}}
  maskgit-counting: &masked
    config: maskgit
    model.objective: {reads: vectors, mask_ratios: log-uniform}
    model.sampling: {steps: 9, temperature: 0.5}
    data: *counting
  distance-counting: {<<: *masked, config: distance}
  dit-relations: {<<: *dit, data: &relations {dataset: relations, split: relations-dev}}
  maskgit-relations: {<<: *masked, data: *relations}
  distance-relations: {<<: *masked, config: distance, data: *relations}
grid: {model.backbone: [vislab.models.HybridBackbone, vislab.models.Backbone]}
seeds: 0
