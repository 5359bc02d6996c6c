data: {dataset: counting}
