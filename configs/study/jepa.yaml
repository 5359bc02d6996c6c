description: >
  Which part of MaskGIT+JEPA matters: the masks, the layers, the weight, the teacher or the length? Each arm differs
  from `jepa` in one setting, but for `maskgit` and `maskgit-long`, which have neither block masks nor the loss,
  `layers-1-2-3`, which needs a fourth layer, and the last two, which join an own teacher with long training or
  with 16 tokens.
base: {config: maskgit-jepa}
arms:
  jepa: {}
  maskgit: {model.objective: {masks: random, jepa: null}}
  block-masks-only: {model.objective.jepa: null}
  random-masks: {model.objective.masks: random}
  layer-1: {model.objective.jepa.layers: [1]}
  layers-1-2-3: {model.objective.jepa.layers: [1, 2, 3], model.backbone.depth: 4}
  weight-0.2: {model.objective.jepa.weight: 0.2}
  weight-3: {model.objective.jepa.weight: 3}
  own-teacher: {model.objective.jepa.teacher_decay: 0.999}
  maskgit-long: {model.objective: {masks: random, jepa: null}, trainer.max_steps: 4000}
  own-teacher-long: {model.objective.jepa.teacher_decay: 0.999, trainer.max_steps: 4000}
  own-teacher-16-tokens:
    model.objective.jepa.teacher_decay: 0.999
    tokenizer.model.tokenizer: {patch: 8, dim: 8, groups: 2}
seeds: 10-14
compare:
  - jepa > maskgit
  - jepa > block-masks-only
  - jepa > random-masks
  - jepa > layer-1
  - jepa = layers-1-2-3
  - jepa > weight-0.2
  - jepa = weight-3
  - own-teacher > maskgit
  - own-teacher-long > maskgit-long
