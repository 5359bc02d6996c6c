description: >
  Can a model with discrete tokens come within 10 points of DiT? A search on the mirrored corner:
  a head that knows the order of FSQ's levels, and JEPA with block masks, trained longer or deeper.
base: {config: shapes2d-mirror}
arms:
  dit:
  maskgit:
  fsq: {config: maskgit, tokenizer.config: fsq}
  dit-fsq: {config: dit, tokenizer.config: fsq}
  ordinal: {config: maskgit, model.objective: {reads: vectors, head: vislab.models.Ordinal}, tokenizer.config: fsq}
  jepa-longer: {config: maskgit-jepa, trainer.max_steps: 4000}
  jepa-deeper: {config: maskgit-jepa, model.backbone.depth: 8, model.objective.jepa.layers: [4, 6, 7]}
seeds: [0, 1, 2, 3, 4]
compare: [ordinal = dit-fsq, ordinal > fsq, jepa-longer > maskgit, jepa-deeper > maskgit]
