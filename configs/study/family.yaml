description: DiT against MaskGIT on the two datasets on which nothing was tuned.
arms:
  dit-sand: {config: [dit, shapes2d-sand]}
  maskgit-sand: {config: [maskgit, shapes2d-sand]}
  dit-slate: {config: [dit, shapes2d-slate]}
  maskgit-slate: {config: [maskgit, shapes2d-slate]}
seeds: 10-19
compare:
  - dit-sand > maskgit-sand
  - dit-slate > maskgit-slate
