data: {dataset: objects2d}
tokenizer: {config: fsq-local}
