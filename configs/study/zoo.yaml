description: >
  Does any probe's measure predict composition, and where does a failing model lose a factor? The runs are those
  of the study drivers.
base:
  model.evaluation: {every: 100000, samples: 4, final_samples: 64}  # no evaluation but the last
arms: [maskgit, distance, dit]
grid:
  model.conditioning.embedding: [linear, mlp]
  tokenizer.model.cells: [seen, all]
seeds: 10-14
probes:
  heads:
  circuits: {n: 64}
  decode:
  trace:
