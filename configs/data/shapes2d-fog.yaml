data: {dataset: shapes2d-fog}
tokenizer: {config: matte}
