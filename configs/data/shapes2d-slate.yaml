data: {dataset: shapes2d-slate}
tokenizer: {config: matte}
