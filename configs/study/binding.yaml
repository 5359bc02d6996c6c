description: >
  Can a model give a circle and a square a pair of colours that it never saw together? One, three or four of
  six diagonals are held out, at a constant number of images. Objects stand at random places of a 3 × 3 lattice.
base:
  config: binding
  model.evaluation: {every: 100000, samples: 1}  # no evaluation but the last
arms:
  dit: {config: dit, model.objective.prediction: velocity}
  maskgit: &masked
    config: maskgit
    model.objective: {reads: vectors, mask_ratios: log-uniform}
    model.sampling: {steps: 9, temperature: 0.5}  # one token a step, so that each knows of all the others
  distance: {<<: *masked, config: distance}
grid: {data.options.diagonals: [1, 3, 4]}
seeds: 10-14
compare: [dit > maskgit, distance > maskgit]
