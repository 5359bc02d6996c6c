description: >
  What is it about a categorical head that hurts? The arms lead from MaskGIT to a single Gaussian, one change at a time.
  The heads for a lattice need FSQ, so they have a categorical arm of their own on it.
arms:
  maskgit:
  confidence-order: {config: maskgit, model.sampling.order: confidence}
  reads-vectors: {config: maskgit, model.objective.reads: vectors}
  mixture-8: {config: givt}
  mixture-1: {config: givt, model.objective.head.components: 1}
  dit:
  fsq: {config: maskgit, model.objective.reads: vectors, tokenizer.config: fsq}
  per-dimension:
    config: maskgit
    model.objective: {reads: vectors, head: vislab.models.PerDimension}
    tokenizer.config: fsq
  ordinal:
    config: maskgit
    model.objective: {reads: vectors, head: vislab.models.Ordinal}
    tokenizer.config: fsq
seeds: 10-14
compare:
  - confidence-order = maskgit
  - reads-vectors > maskgit
  - mixture-8 > reads-vectors
  - mixture-1 > mixture-8
  - mixture-1 = dit
  - per-dimension > fsq
  - ordinal > per-dimension
