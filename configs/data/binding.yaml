data: {dataset: binding}
