"""A user's own images and labels.

`table_files` and `array_labels` turn each format into a `LabelTable`, which `rules` reads.
"""
