description: >
  Every remedy on the four kinds of corner. The arms after `dit` change DiT. Those after `free-logits` change
  the head of a masked model that reads vectors, and all sample at temperature 1 but `discrete-best`.
base:
  model.evaluation: {every: 1000, samples: 1, final_samples: 64}
arms:
  dit:
  contrast: {config: dit, model.sampling.contrast: 0.3}
  overprompt: {config: dit, model.sampling.overprompt: 0.3}
  dropout: {config: dit, model.conditioning.dropout: 0.2}  # what CoInD needs, without its loss
  coind:
    config: dit
    model.objective: vislab.models.CoInD
    model.conditioning.dropout: 0.2
  attention: &fine-grid  # the control of `local`
    config: dit
    tokenizer: {config: matte-continuous, model.tokenizer: {patch: 4, dim: 2}}
  local:  # a token sees 7 x 7 of the 8 x 8
    <<: *fine-grid
    model.backbone: {class_path: vislab.models.LocalBackbone, init_args: {width: 64, depth: 3, kernel: 3, mlp_ratio: 2}}
  posed:
    config: dit
    tokenizer.config: posed
    model.backbone: {width: 256, depth: 1}
    model.objective.prediction: flow
    model.optimizer.lr: 0.0005
  free-logits: {config: givt, model.objective.head: vislab.models.Categorical}
  regression: {config: givt, model.objective.head: {class_path: vislab.models.SoftCategorical, init_args: {regression: 10}}}
  soft-labels: {config: givt, model.objective.head: {class_path: vislab.models.SoftCategorical, init_args: {soft_labels: 0.2}}}
  distance: {config: givt, model.objective.head: {class_path: vislab.models.Distance, init_args: {diagonal: true}}}
  distance-regression: {config: distance}
  discrete-best: {config: distance, model.sampling.temperature: 0.5}
  gaussian: {config: givt, model.objective.head.components: 1}
  free-logits-fsq: {config: givt, model.objective.head: vislab.models.Categorical, tokenizer.config: fsq}
  bitwise-fsq: {config: givt, model.objective.head: vislab.models.Bitwise, tokenizer.config: fsq}
grid:
  data.split: [shapes2d, shapes2d-large-blue-triangle, shapes2d-small-blue-circle, shapes2d-large-blue-circle]
seeds: 10-14
compare:
  - coind+split-shapes2d > dropout+split-shapes2d
  - distance+split-shapes2d > free-logits+split-shapes2d
  - distance+split-shapes2d = gaussian+split-shapes2d
  - bitwise-fsq+split-shapes2d > free-logits-fsq+split-shapes2d
