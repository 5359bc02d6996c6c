description: >
  DiT and MaskGIT on your own images, with the same backbone, tokenizer and training. The first pair embeds the
  condition linearly, and the second by an MLP.
base: {config: folder}
arms:
  dit:
  maskgit:
  dit-mlp: {config: dit, model.conditioning.embedding: mlp}
  maskgit-mlp: {config: maskgit, model.conditioning.embedding: mlp}
seeds: 0-4
compare: [dit > maskgit, dit-mlp > maskgit-mlp]
explain: true
