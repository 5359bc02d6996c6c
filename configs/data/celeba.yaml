# Also set data.root, to your copy of CelebA.
data:
  dataset: celeba
  options: {image_size: 32}
