description: >
  DiT against MaskGIT with the three other kinds of corner held out.
  The small red circle mirrors the small blue one.
arms:
  dit-large-blue-triangle: {config: dit, data.split: shapes2d-large-blue-triangle}
  maskgit-large-blue-triangle: {config: maskgit, data.split: shapes2d-large-blue-triangle}
  dit-small-blue-circle: {config: dit, data.split: shapes2d-small-blue-circle}
  maskgit-small-blue-circle: {config: maskgit, data.split: shapes2d-small-blue-circle}
  dit-large-blue-circle: {config: dit, data.split: shapes2d-large-blue-circle}
  maskgit-large-blue-circle: {config: maskgit, data.split: shapes2d-large-blue-circle}
  dit-small-red-circle: {config: dit, data.split: shapes2d-small-red-circle}
  maskgit-small-red-circle: {config: maskgit, data.split: shapes2d-small-red-circle}
seeds: 10-19
compare:
  - dit-large-blue-triangle > maskgit-large-blue-triangle
  - dit-small-blue-circle > maskgit-small-blue-circle
  - dit-large-blue-circle > maskgit-large-blue-circle
  - dit-small-red-circle > maskgit-small-red-circle
