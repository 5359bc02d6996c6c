description: >
  Can a model with discrete tokens come within 10 points of DiT? A search on the development corner:
  JEPA with block masks, trained longer or deeper, and a head that knows the order of FSQ's levels.
base: {data.split: shapes2d-dev, model.evaluation.every: 500}
arms:
  dit:
  maskgit:
  ordinal: {config: maskgit, model.objective: {reads: vectors, head: vislab.models.Ordinal}}
  maskgit-jepa:
  jepa-longer: {config: maskgit-jepa, trainer.max_steps: 6000}
  jepa-deeper: {config: maskgit-jepa, model.backbone.depth: 8, model.objective.jepa.layers: [4, 6, 7]}
seeds: [0, 1, 2]
compare: [ordinal = dit, maskgit-jepa > maskgit, jepa-longer > maskgit-jepa, jepa-deeper > maskgit-jepa]
