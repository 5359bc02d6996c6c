data: {dataset: shapes2d}
tokenizer: {config: matte}
