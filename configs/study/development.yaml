description: The demo on the mirror of its corner. Tune here, and never on a corner whose figures you publish.
base: {config: shapes2d-mirror}
arms:
  dit:
  maskgit:
  dit-mlp: {config: dit, model.conditioning.embedding: mlp}
  maskgit-mlp: {config: maskgit, model.conditioning.embedding: mlp}
seeds: 0-4
compare: [dit > maskgit, dit-mlp > maskgit-mlp]
