description: >
  From the standard MaskGIT toward the authors' set-up, one step at a time, on the mirror of the published corner.
  Each rung keeps the changes of those before it, and is run with and without the JEPA loss.
base:
  config: [maskgit, shapes2d-mirror]
  model.objective.masks: block
  model.evaluation: {every: 1000, samples: 32, final_samples: 32}
  tokenizer.model.tokenizer: {patch: 8, dim: 8, groups: 2}  # 16 tokens
arms:
  16-tokens: {}
  16-tokens-jepa:
    model.objective.jepa: {class_path: vislab.models.Jepa, init_args: {layers: [1, 2]}}
  8-blocks: &deep {model.backbone: {depth: 8, heads: 4}}
  8-blocks-jepa:
    <<: *deep
    model.objective.jepa: &late {class_path: vislab.models.Jepa, init_args: {layers: [5, 6, 7]}}
  prefix: &prefix {<<: *deep, model.conditioning.entry: prefix}
  prefix-jepa: {<<: *prefix, model.objective.jepa: *late}
  smoothed-long: &long  # its curve has the smoothed rung at step 1,000
    <<: *prefix
    model.objective.head: vislab.models.SmoothedCategorical
    model.sampling.temperature: 0.5  # at 1, a tenth of the codes would be drawn at random
    trainer.max_steps: 4000
    model.evaluation.every: 500
  smoothed-long-jepa: {<<: *long, model.objective.jepa: *late}
seeds: 0-4
compare:
  - 16-tokens-jepa > 16-tokens
  - 8-blocks-jepa > 8-blocks
  - prefix-jepa > prefix
  - smoothed-long-jepa > smoothed-long
