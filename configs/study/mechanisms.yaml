description: >
  Does a JEPA loss make MaskGIT's heads less polysemantic and its circuits more separate, and do those heads and
  circuits cause anything? DiT stands beside them for reference.
arms: [maskgit, maskgit-jepa, dit]
seeds: 10-19
compare: [maskgit-jepa > maskgit, dit > maskgit]
probes:
  heads: {compare: [maskgit > maskgit-jepa, maskgit > dit]}
  circuits: {n: 64, compare: [maskgit > maskgit-jepa, maskgit > dit]}
  decode:
  remove-heads: {probe: ablate, units: heads, controls: 2}
  patch-neurons: {probe: ablate, units: neurons, method: patch, controls: 1}
