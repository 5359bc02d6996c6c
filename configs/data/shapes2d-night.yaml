data: {dataset: shapes2d-night}
tokenizer: {config: matte}
