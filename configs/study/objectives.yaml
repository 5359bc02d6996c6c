description: >
  Do continuous objectives compose where the categorical one does not, and does a JEPA loss repair it?
  All arms have the same backbone, tokenizer, conditioner and training.
arms: [maskgit, maskgit-jepa, givt, mar, dit]
seeds: 10-19
compare: [dit > maskgit, mar > maskgit, givt > maskgit, maskgit-jepa > maskgit]
