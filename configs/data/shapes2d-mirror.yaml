# For tuning: the paper's corner with red and blue swapped.
data: {dataset: shapes2d, split: shapes2d-small-red-triangle}
tokenizer: {config: matte}
