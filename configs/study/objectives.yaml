description: >
  Do continuous objectives compose where the categorical one does not, and does a JEPA loss repair it?
  All arms have the same backbone and tokenizer. Those named `long` give MaskGIT four times the steps and a low
  temperature, so that its seen cells look more like DiT's. Those named `mlp` have that conditioner.
arms:
  maskgit:
  maskgit-jepa:
  givt:
  mar:
  dit:
  dit-mlp: {config: dit, model.conditioning.embedding: mlp}
  maskgit-long: &long
    config: maskgit
    trainer.max_steps: 4000
    model.sampling.temperature: 0.3
    model.evaluation.every: 1000
  maskgit-long-mlp: {<<: *long, model.conditioning.embedding: mlp}
seeds: 10-19
compare:
  - dit > maskgit
  - mar > maskgit
  - givt > maskgit
  - maskgit-jepa > maskgit
  - dit > maskgit-long
  - dit-mlp > maskgit-long-mlp
