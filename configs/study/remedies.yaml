description: >
  Can a discrete model match DiT on the paper's corner, also after three times the training? Can any model
  draw the large blue triangle? The arms named `slate` ask both of a dataset on which nothing was tuned.
  Those named `t1` sample at temperature 1, as heads are usually compared.
base:
  model.evaluation: {every: 1000, samples: 8}
arms:
  dit:
  maskgit:
  discrete-best: &discrete
    config: distance
    model.sampling.temperature: 0.5
  discrete-t1: &t1 {<<: *discrete, model.sampling.temperature: 1.0}
  dit-long: {config: dit, trainer.max_steps: 3000}
  discrete-long: {<<: *discrete, trainer.max_steps: 3000}
  discrete-long-t1: {<<: *t1, trainer.max_steps: 3000}
  discrete-long-decay:
    {<<: *discrete, trainer.max_steps: 3000, model.optimizer.weight_decay: 0.3, model.sampling.temperature: 0.2}
  dit-hard: {config: dit, data.split: shapes2d-large-blue-triangle}
  best-hard: &posed
    config: dit
    data.split: shapes2d-large-blue-triangle
    tokenizer.config: posed
    model.backbone: {width: 256, depth: 1}
    model.objective.prediction: flow
    model.optimizer.lr: 0.0005
  dit-slate: {config: [dit, shapes2d-slate]}
  discrete-slate: {<<: *discrete, config: [distance, shapes2d-slate]}
  discrete-slate-t1: {<<: *t1, config: [distance, shapes2d-slate]}
  dit-hard-slate: &large-wedge  # level 2 is the large lime wedge
    config: [dit, shapes2d-slate]
    data.split: null
    data.hold_out: ["shape=wedge,color=lime", "shape=wedge,size=large", "color=lime,size=large"]
  best-hard-slate: {<<: [*large-wedge, *posed]}
seeds: 10-19
compare:
  - discrete-best = dit
  - discrete-best > maskgit
  - discrete-t1 = dit
  - discrete-long = dit-long
  - discrete-long-decay = dit-long
  - discrete-slate = dit-slate
