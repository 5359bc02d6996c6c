# Also set data.root, to one of MOSAIC's folders of images.
data: {dataset: mosaic}
