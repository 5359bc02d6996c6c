description: >
  What drives composition: the objective, the conditioner, or a tokenizer that saw the held-out cells?
  All else is the standard recipe. For your own images, add --set data.dataset=folder to --root and --hold-out.
base:
  model.evaluation: {every: 100000, samples: 4, final_samples: 64}  # no evaluation but the last
arms: [maskgit, distance, dit]
grid:
  model.conditioning.embedding: [linear, mlp]
  tokenizer.model.cells: [seen, all]
seeds: 10-14
compare: [dit > maskgit, distance > maskgit]
