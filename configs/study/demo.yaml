description: >
  DiT and MaskGIT have the same backbone, tokenizer and training, and see the same cells. Which of them can draw
  the combinations that it never saw? The first pair embeds the condition linearly, and the second by an MLP.
arms:
  dit:
  maskgit:
  dit-mlp: {config: dit, model.conditioning.embedding: mlp}
  maskgit-mlp: {config: maskgit, model.conditioning.embedding: mlp}
seeds: [0, 1, 2]
compare: [dit > maskgit, dit-mlp > maskgit-mlp]
explain: true
