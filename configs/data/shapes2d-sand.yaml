data: {dataset: shapes2d-sand}
tokenizer: {config: matte}
