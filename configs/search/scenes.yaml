description: >
  The choices behind the scene studies, on the development split, with three trials for each objective.
base:
  config: binding
  data.split: binding-dev
  model.evaluation: {every: 100000, samples: 1, final_samples: 8}
arms:
  dit-data: {config: dit}
  dit-velocity: &velocity {config: dit, model.objective.prediction: velocity, model.sampling.steps: 25}
  dit-velocity-steps-50: {<<: *velocity, model.sampling.steps: 50}
  maskgit-ids: &ids {config: maskgit, model.sampling.steps: 9}
  maskgit-vectors: {<<: *ids, model.objective.reads: vectors}
  maskgit-log-uniform: &log
    <<: *ids
    model.objective: {reads: vectors, mask_ratios: log-uniform}
    model.sampling.temperature: 0.5
  distance-cosine: {<<: *ids, config: distance}
  distance-log-uniform: {<<: *log, config: distance}
  distance-cold: {<<: *log, config: distance, model.sampling.temperature: 0.2}
seeds: 0-4
