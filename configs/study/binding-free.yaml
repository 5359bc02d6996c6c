description: >
  `binding` with objects at any pixel, and half of the cells seen. Only DiT was tuned, and the masked models have
  not been run at this length.
base:
  config: [binding, anywhere]
  model.evaluation: {every: 100000, samples: 1, final_samples: 8}  # no evaluation but the last
arms:
  dit: {config: dit, model.objective.shift: 4, model.sampling.steps: 30}
  maskgit: &masked {config: maskgit, model.objective.reads: vectors, model.sampling.steps: 64}
  distance: {<<: *masked, config: distance}
seeds: 10-14
compare: [dit > maskgit, distance > maskgit]
