description: >
  `binding` with objects at any pixel, and half of the cells seen. The tokenizer has 64 small tokens, since
  16 large ones lose the objects. Nothing was tuned, and at this length DiT does not learn the seen cells.
base:
  config: binding
  data.options: {lattice: false, per_cell: 150}
  data.batch_size: 16
  tokenizer.model.tokenizer: {patch: 4, dim: 9, groups: null, codes: 512}
  model.evaluation: {every: 100000, samples: 1, final_samples: 4}
arms:
  dit:
  maskgit: &masked
    config: maskgit
    model.objective: {reads: vectors, mask_ratios: log-uniform}
    model.sampling: {steps: 16}
  distance: {<<: *masked, config: distance}
seeds: 10-14
