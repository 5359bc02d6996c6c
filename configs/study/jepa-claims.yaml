description: >
  Does a JEPA loss repair MaskGIT, and does it make heads less polysemantic and circuits more separate? The arms
  differ only in that loss. Both have eight blocks of four heads, block masks and 16 tokens. For your own images,
  add --set data.dataset=folder tokenizer.model.tokenizer.dim=27 tokenizer.model.tokenizer.groups=9, which is
  the default tokenizer, to --root and --hold-out.
base:
  config: maskgit-jepa
  tokenizer.model.tokenizer: {patch: 8, dim: 8, groups: 2}
  model.backbone: {depth: 8, heads: 4}
  model.sampling.temperature: 0.5
  model.evaluation: {every: 100000, samples: 1, final_samples: 32}  # no evaluation but the last
arms:
  block-masks: {model.objective.jepa: null}
  jepa: {model.objective.jepa.layers: [5, 6, 7]}
seeds: 10-14
compare: [jepa > block-masks]
probes:
  heads: {compare: [block-masks > jepa]}
  circuits: {n: 32, compare: [block-masks > jepa]}
