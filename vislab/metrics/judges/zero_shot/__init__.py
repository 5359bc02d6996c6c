"""Judges that need no training: pretrained models which match images with words."""
