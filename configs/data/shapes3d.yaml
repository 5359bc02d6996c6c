# Also set data.root, to 3dshapes.h5 or to scenes from `vislab data render shapes3d`.
data:
  dataset: shapes3d
  options: {image_size: 32}
